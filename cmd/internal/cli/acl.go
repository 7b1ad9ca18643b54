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
	return newParentCommand("acl", "Create, list and delete ACLs", newACLCreate(a), newACLList(a), newACLDelete(a))
}

// An aclBinding is one ACL and the resource that it applies to, like Kafka's AclBinding. Its JSON has the
// protocol's names for the constants.
type aclBinding struct {
	Principal  string                      `json:"principal"`
	Permission kmsg.ACLPermissionType      `json:"permission"`
	Operation  kmsg.ACLOperation           `json:"operation"`
	Resource   kmsg.ACLResourceType        `json:"resource_type"`
	Name       string                      `json:"resource_name"`
	Pattern    kmsg.ACLResourcePatternType `json:"pattern"`
	Host       string                      `json:"host"`
}

func compareACLs(a, b aclBinding) int {
	return cmp.Or(cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Resource, b.Resource),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Operation, b.Operation),
		cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Host, b.Host))
}

type aclList []aclBinding

func (l aclList) render(p *page) {
	t := p.table("PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST")
	for _, r := range l {
		t.row(r.Principal, flagSpelling(r.Permission), flagSpelling(r.Operation),
			flagSpelling(r.Resource), r.Name, flagSpelling(r.Pattern), r.Host)
	}
}

// flagSpelling spells a constant of the protocol as the flags do: CLUSTER_ACTION becomes cluster-action.
func flagSpelling(constant fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(constant.String()), "_", "-")
}

// aclChanges is the output of "ottla acl create" and "ottla acl delete".
type aclChanges struct {
	DryRun bool    `json:"dry_run"`
	ACLs   aclList `json:"acls"`

	status string
}

func (c aclChanges) render(p *page) {
	if len(c.ACLs) > 0 {
		c.ACLs.render(p)
	}
	p.line("%s %s.", verbFor(c.status, c.DryRun), countOf(len(c.ACLs), "ACL"))
}

func newACLCreate(a *app) *cobra.Command {
	var flags aclFlags
	var acls aclList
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
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) (err error) {
			acls, err = flags.toCreate()
			return err
		},
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			if dryRun {
				return aclChanges{DryRun: true, ACLs: acls, status: "created"}, nil
			}
			created, err := s.createACLs(ctx, acls)
			return changedACLs(created, "created", err)
		}),
	}
	flags.register(a, cmd)
	cmd.Flags().BoolVar(&flags.producer, "producer", false, "allow what a producer needs on each --topic and --transactional-id")
	cmd.Flags().BoolVar(&flags.consumer, "consumer", false, "allow what a consumer needs on each --topic and --group")
	registerDryRun(cmd, &dryRun)
	return cmd
}

// changedACLs returns an output with the ACLs that were changed, even if changing the others failed.
func changedACLs(done aclList, status string, err error) (output, error) {
	if err != nil && len(done) == 0 {
		return nil, err
	}
	return aclChanges{ACLs: nonNil(done), status: status}, err
}

func newACLList(a *app) *cobra.Command {
	var flags aclFlags
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List ACLs",
		Long: `List ACLs: all, or those that match every flag.

A resource, principal or host also finds the ACLs that cover it through a prefix or a *.`,
		Example: "  ottla acl list\n  ottla acl list --topic orders --principal alice",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error { return flags.parse() },
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			all, err := s.describeACLs(ctx)
			if err != nil {
				return nil, err
			}
			return slices.DeleteFunc(all, func(r aclBinding) bool { return !flags.selects(r, matchCovering) }), nil
		}),
	}
	flags.register(a, cmd)
	return cmd
}

func newACLDelete(a *app) *cobra.Command {
	var flags aclFlags
	var all, dryRun bool
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete ACLs",
		Long: `Delete the ACLs that match every flag.

Names must match exactly: --topic orders leaves the ACLs for * and for prefixes alone.`,
		Example: "  ottla acl delete --principal alice --dry-run\n  ottla acl delete --topic prod. --prefixed --deny",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error {
			err := flags.parse()
			if err == nil && !all && len(flags.principals)+len(flags.resources) == 0 {
				return usagef("name a principal or a resource, or give --all")
			}
			return err
		},
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			acls, err := s.describeACLs(ctx)
			if err != nil {
				return nil, err
			}
			acls = slices.DeleteFunc(acls, func(r aclBinding) bool { return !flags.selects(r, matchExact) })
			if dryRun || len(acls) == 0 {
				return aclChanges{DryRun: dryRun, ACLs: acls, status: "deleted"}, nil
			}
			deleted, err := s.deleteACLs(ctx, acls)
			return changedACLs(deleted, "deleted", err)
		}),
	}
	flags.register(a, cmd)
	cmd.Flags().BoolVar(&all, "all", false, "delete for every principal and resource")
	registerDryRun(cmd, &dryRun)
	return cmd
}

func (s *clientSession) describeACLs(ctx context.Context) (aclList, error) {
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	acls := aclList{}
	for _, r := range resp.Resources {
		for _, acl := range r.ACLs {
			acls = append(acls, aclBinding{acl.Principal, acl.PermissionType, acl.Operation,
				r.ResourceType, r.ResourceName, r.ResourcePatternType, acl.Host})
		}
	}
	slices.SortFunc(acls, compareACLs)
	return acls, brokerErrorOf(resp.ErrorCode, resp.ErrorMessage)
}

func (s *clientSession) createACLs(ctx context.Context, acls aclList) (aclList, error) {
	var req kmsg.CreateACLsRequest
	for _, r := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: r.Resource, ResourceName: r.Name, ResourcePatternType: r.Pattern,
			Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission,
		})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	var results []error
	for _, result := range resp.Results {
		results = append(results, brokerErrorOf(result.ErrorCode, result.ErrorMessage))
	}
	return acceptedACLs(acls, results)
}

// deleteACLs sends one exact filter for each ACL, so that the broker deletes only the ACLs that are given.
func (s *clientSession) deleteACLs(ctx context.Context, acls aclList) (aclList, error) {
	var req kmsg.DeleteACLsRequest
	for _, r := range acls {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: r.Resource, ResourceName: &r.Name, ResourcePatternType: r.Pattern,
			Principal: &r.Principal, Host: &r.Host, Operation: r.Operation, PermissionType: r.Permission,
		})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	var results []error
	for _, result := range resp.Results {
		err := brokerErrorOf(result.ErrorCode, result.ErrorMessage)
		for _, match := range result.MatchingACLs {
			err = cmp.Or(err, brokerErrorOf(match.ErrorCode, match.ErrorMessage))
		}
		results = append(results, err)
	}
	return acceptedACLs(acls, results)
}

// acceptedACLs returns the ACLs for which the broker returned no error, and the first error.
func acceptedACLs(acls aclList, results []error) (accepted aclList, first error) {
	if len(results) != len(acls) {
		return nil, errors.New("the broker did not answer for every ACL")
	}
	for i, err := range results {
		first = cmp.Or(first, err)
		if err == nil {
			accepted = append(accepted, acls[i])
		}
	}
	return accepted, first
}
