package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newACLCommand(a *app) *cobra.Command {
	return parent("acl", "Create, list and delete ACLs", newACLCreate(a), newACLList(a), newACLDelete(a))
}

// A rule is one ACL, in the words of the protocol. Those are also its JSON.
type rule struct {
	Principal  string                      `json:"principal"`
	Permission kmsg.ACLPermissionType      `json:"permission"`
	Operation  kmsg.ACLOperation           `json:"operation"`
	Resource   kmsg.ACLResourceType        `json:"resource_type"`
	Name       string                      `json:"resource_name"`
	Pattern    kmsg.ACLResourcePatternType `json:"pattern"`
	Host       string                      `json:"host"`
}

func compareRules(a, b rule) int {
	return cmp.Or(cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Resource, b.Resource),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Operation, b.Operation),
		cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Host, b.Host))
}

type ruleList []rule

func (l ruleList) render(p *page) {
	t := p.table("PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST")
	for _, r := range l {
		t.row(r.Principal, wordFor(r.Permission), wordFor(r.Operation), wordFor(r.Resource), r.Name, wordFor(r.Pattern), r.Host)
	}
}

// wordFor spells a constant of the protocol as the flags do.
func wordFor(constant fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(constant.String()), "_", "-")
}

type ruleChanges struct {
	DryRun bool     `json:"dry_run"`
	Rules  ruleList `json:"acls"`

	status string
}

func (c ruleChanges) render(p *page) {
	if len(c.Rules) > 0 {
		c.Rules.render(p)
	}
	p.line("%s %s.", verbFor(c.status, c.DryRun), counted(len(c.Rules), "ACL"))
}

func newACLCreate(a *app) *cobra.Command {
	var flags ruleFlags
	var rules ruleList
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Allow or deny operations on resources",
		Long: `Allow or deny operations on resources.

It makes an ACL for each principal, resource, operation and host. A deny beats any allow.
The name * means every resource of its kind, and the principal * every user.`,
		Example: `  ottla acl create --principal alice --producer --topic orders
  ottla acl create --principal billing --consumer --topic orders --group billing
  ottla acl create --principal ops --operation describe,alter --cluster
  ottla acl create --principal '*' --deny --operation delete --topic prod. --prefixed`,
		Args: names(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) (err error) {
			rules, err = flags.rules()
			return err
		},
		RunE: a.run(func(ctx context.Context, s *session, _ []string) (view, error) {
			if dryRun {
				return ruleChanges{true, rules, "created"}, nil
			}
			created, err := s.createRules(ctx, rules)
			return changedRules(created, "created", err)
		}),
	}
	flags.register(a, cmd)
	cmd.Flags().BoolVar(&flags.producer, "producer", false, "allow what a producer needs on each --topic and --transactional-id")
	cmd.Flags().BoolVar(&flags.consumer, "consumer", false, "allow what a consumer needs on each --topic and --group")
	registerDryRun(cmd, &dryRun)
	return cmd
}

// changedRules shows the part that was done even if the rest failed.
func changedRules(done ruleList, status string, err error) (view, error) {
	if err != nil && len(done) == 0 {
		return nil, err
	}
	return ruleChanges{Rules: listOf(done), status: status}, err
}

func newACLList(a *app) *cobra.Command {
	var flags ruleFlags
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List ACLs",
		Long: `List ACLs: all, or those that match every flag.

A resource, principal or host also finds the ACLs that cover it through a prefix or a *.`,
		Example: "  ottla acl list\n  ottla acl list --topic orders --principal alice",
		Args:    names(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error { return flags.parse() },
		RunE: a.run(func(ctx context.Context, s *session, _ []string) (view, error) {
			all, err := s.rules(ctx)
			if err != nil {
				return nil, err
			}
			return slices.DeleteFunc(all, func(r rule) bool { return !flags.selects(r, true) }), nil
		}),
	}
	flags.register(a, cmd)
	return cmd
}

func newACLDelete(a *app) *cobra.Command {
	var flags ruleFlags
	var all, dryRun bool
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete ACLs",
		Long: `Delete the ACLs that match every flag.

Names must match exactly: --topic orders leaves the ACLs for * and for prefixes alone.`,
		Example: "  ottla acl delete --principal alice --dry-run\n  ottla acl delete --topic prod. --prefixed --deny",
		Args:    names(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error {
			err := flags.parse()
			if err == nil && !all && len(flags.principals)+len(flags.resources) == 0 {
				return usagef("name a principal or a resource, or give --all")
			}
			return err
		},
		RunE: a.run(func(ctx context.Context, s *session, _ []string) (view, error) {
			rules, err := s.rules(ctx)
			if err != nil {
				return nil, err
			}
			rules = slices.DeleteFunc(rules, func(r rule) bool { return !flags.selects(r, false) })
			if dryRun || len(rules) == 0 {
				return ruleChanges{dryRun, rules, "deleted"}, nil
			}
			deleted, err := s.deleteRules(ctx, rules)
			return changedRules(deleted, "deleted", err)
		}),
	}
	flags.register(a, cmd)
	cmd.Flags().BoolVar(&all, "all", false, "delete for every principal and resource")
	registerDryRun(cmd, &dryRun)
	return cmd
}

func (s *session) rules(ctx context.Context) (ruleList, error) {
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	rules := ruleList{}
	for _, r := range resp.Resources {
		for _, acl := range r.ACLs {
			rules = append(rules, rule{acl.Principal, acl.PermissionType, acl.Operation,
				r.ResourceType, r.ResourceName, r.ResourcePatternType, acl.Host})
		}
	}
	slices.SortFunc(rules, compareRules)
	return rules, refusalOf(resp.ErrorCode, resp.ErrorMessage)
}

func (s *session) createRules(ctx context.Context, rules ruleList) (ruleList, error) {
	var req kmsg.CreateACLsRequest
	for _, r := range rules {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: r.Resource, ResourceName: r.Name, ResourcePatternType: r.Pattern,
			Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission,
		})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	var answers []error
	for _, result := range resp.Results {
		answers = append(answers, refusalOf(result.ErrorCode, result.ErrorMessage))
	}
	return acceptedRules(rules, answers)
}

// deleteRules names each rule in full, so that none goes that was not shown.
func (s *session) deleteRules(ctx context.Context, rules ruleList) (ruleList, error) {
	var req kmsg.DeleteACLsRequest
	for _, r := range rules {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: r.Resource, ResourceName: &r.Name, ResourcePatternType: r.Pattern,
			Principal: &r.Principal, Host: &r.Host, Operation: r.Operation, PermissionType: r.Permission,
		})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	var answers []error
	for _, result := range resp.Results {
		err := refusalOf(result.ErrorCode, result.ErrorMessage)
		for _, match := range result.MatchingACLs {
			err = cmp.Or(err, refusalOf(match.ErrorCode, match.ErrorMessage))
		}
		answers = append(answers, err)
	}
	return acceptedRules(rules, answers)
}

// acceptedRules returns the rules whose answer is no error, and the first error.
func acceptedRules(rules ruleList, answers []error) (accepted ruleList, first error) {
	if len(answers) != len(rules) {
		return nil, errors.New("the broker did not answer for every ACL")
	}
	for i, err := range answers {
		first = cmp.Or(first, err)
		if err == nil {
			accepted = append(accepted, rules[i])
		}
	}
	return accepted, first
}
