package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	wildcard    = "*"
	clusterName = "kafka-cluster"
)

// aclFlags describe ACLs: those to create, or those to look for.
type aclFlags struct {
	principals, hosts, operationNames []string
	topics, groups, transactionalIDs  []string
	cluster, prefixed, allow, deny    bool
	producer, consumer                bool

	// Set by parse.
	operations []kmsg.ACLOperation
	resources  []resource
}

type resource struct {
	kind    kmsg.ACLResourceType
	name    string
	pattern kmsg.ACLResourcePatternType
}

func operationWords() []string {
	return []string{"all", "read", "write", "create", "delete", "alter", "describe", "cluster-action",
		"describe-configs", "alter-configs", "idempotent-write"}
}

func (f *aclFlags) register(a *app, cmd *cobra.Command) {
	// These are StringArray flags. A StringSlice flag would drop an empty value, and would split a
	// certificate's distinguished name at its commas.
	flags := cmd.Flags()
	flags.StringArrayVar(&f.principals, "principal", nil, "the user `NAME`, or User:NAME; may be repeated, like the resources")
	flags.StringArrayVar(&f.operationNames, "operation", nil, "the `NAME,...` among "+strings.Join(operationWords(), ", "))
	flags.StringArrayVar(&f.hosts, "host", nil, "the client's `IP` (default any)")
	flags.StringArrayVar(&f.topics, "topic", nil, "the topic `NAME`")
	flags.StringArrayVar(&f.groups, "group", nil, "the group `NAME`")
	flags.StringArrayVar(&f.transactionalIDs, "transactional-id", nil, "the transactional id `NAME`")
	flags.BoolVar(&f.cluster, "cluster", false, "the cluster itself")
	flags.BoolVar(&f.prefixed, "prefixed", false, "take the names of resources as prefixes")
	flags.BoolVar(&f.allow, "allow", false, "ACLs that allow")
	flags.BoolVar(&f.deny, "deny", false, "ACLs that deny")
	completeWithWords(cmd, "operation", operationWords()...)
	completeFlag(cmd, "principal", a.complete((*clientSession).userNames))
	completeFlag(cmd, "topic", a.complete((*clientSession).topicNames))
	completeFlag(cmd, "group", a.complete((*clientSession).groupNames))
}

func (f *aclFlags) parse() error {
	if f.allow && f.deny {
		return usagef("--allow and --deny cannot be used together")
	}
	// An unset shell variable must not widen what is allowed or deleted.
	if slices.Contains(slices.Concat(f.principals, f.hosts, f.topics, f.groups, f.transactionalIDs), "") {
		return usagef("a principal, host or resource is empty")
	}
	for i, principal := range f.principals {
		if !strings.Contains(principal, ":") {
			f.principals[i] = "User:" + principal
		}
	}
	for _, list := range f.operationNames {
		for name := range strings.SplitSeq(list, ",") {
			operation, err := kmsg.ParseACLOperation(name)
			if err != nil || operation == kmsg.ACLOperationAny {
				return usagef("--operation has %q, which is not among %s", name, strings.Join(operationWords(), ", "))
			}
			f.operations = append(f.operations, operation)
		}
	}
	pattern := kmsg.ACLResourcePatternTypeLiteral
	if f.prefixed {
		pattern = kmsg.ACLResourcePatternTypePrefixed
	}
	for kind, given := range map[kmsg.ACLResourceType][]string{
		kmsg.ACLResourceTypeTopic: f.topics, kmsg.ACLResourceTypeGroup: f.groups,
		kmsg.ACLResourceTypeTransactionalId: f.transactionalIDs,
	} {
		for _, name := range given {
			f.resources = append(f.resources, resource{kind, name, pattern})
		}
	}
	if f.cluster {
		f.resources = append(f.resources, resource{kmsg.ACLResourceTypeCluster, clusterName, kmsg.ACLResourcePatternTypeLiteral})
	}
	return nil
}

// toCreate returns one ACL for each combination of resource, principal, operation and host.
func (f *aclFlags) toCreate() (aclList, error) {
	if err := f.parse(); err != nil {
		return nil, err
	}
	if err := f.checkCreation(); err != nil {
		return nil, err
	}
	permission, hosts := kmsg.ACLPermissionTypeAllow, f.hosts
	if f.deny {
		permission = kmsg.ACLPermissionTypeDeny
	}
	if len(hosts) == 0 {
		hosts = []string{wildcard}
	}
	var acls aclList
	for _, r := range f.resources {
		operations := f.operationsOn(r.kind)
		if len(operations) == 0 {
			return nil, usagef("say what is allowed or denied on the %s, with --operation", flagSpelling(r.kind))
		}
		for _, principal := range f.principals {
			for _, operation := range operations {
				for _, host := range hosts {
					acls = append(acls, aclBinding{principal, permission, operation, r.kind, r.name, r.pattern, host})
				}
			}
		}
	}
	slices.SortFunc(acls, compareACLs)
	return slices.Compact(acls), nil
}

func (f *aclFlags) checkCreation() error {
	switch {
	case len(f.principals) == 0:
		return usagef("say for whom, with --principal")
	case len(f.resources) == 0:
		return usagef("say on what, with --topic, --group, --transactional-id or --cluster")
	case (f.producer || f.consumer) && (f.deny || len(f.topics) == 0):
		return usagef("--producer and --consumer need --topic, and cannot be used with --deny")
	}
	for _, r := range f.resources {
		if strings.HasSuffix(r.name, wildcard) && (f.prefixed || r.name != wildcard) {
			return usagef("the * in %q would stand for itself: give the prefix alone with --prefixed, or * alone for all", r.name)
		}
	}
	return nil
}

// operationsOn returns the operations for one kind of resource: those of --operation, and those that
// --producer and --consumer stand for, as in kafka-acls.
func (f *aclFlags) operationsOn(kind kmsg.ACLResourceType) []kmsg.ACLOperation {
	operations := slices.Clone(f.operations)
	add := func(wanted bool, on kmsg.ACLResourceType, more ...kmsg.ACLOperation) {
		if wanted && kind == on {
			operations = append(operations, more...)
		}
	}
	add(f.producer, kmsg.ACLResourceTypeTopic, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe, kmsg.ACLOperationCreate)
	add(f.producer, kmsg.ACLResourceTypeTransactionalId, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe)
	add(f.consumer, kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead, kmsg.ACLOperationDescribe)
	add(f.consumer, kmsg.ACLResourceTypeGroup, kmsg.ACLOperationRead)
	return operations
}

// A matchMode says which ACLs a flag selects.
type matchMode int

const (
	// matchExact selects only the ACLs that have exactly the flag's value.
	matchExact matchMode = iota
	// matchCovering also selects those that cover the value through a prefix, a * or the operation ALL.
	matchCovering
)

// selects reports whether an ACL matches every flag.
func (f *aclFlags) selects(r aclBinding, mode matchMode) bool {
	covering := mode == matchCovering
	isPrefix := r.Pattern == kmsg.ACLResourcePatternTypePrefixed
	onResource := func(named resource) bool {
		covers := isPrefix && strings.HasPrefix(named.name, r.Name) || !isPrefix && r.Name == wildcard
		return named.kind == r.Resource && (named.name == r.Name && named.pattern == r.Pattern || covering && covers)
	}
	return (len(f.resources) == 0 || slices.ContainsFunc(f.resources, onResource)) &&
		(matchesAny(f.principals, r.Principal) || covering && r.Principal == "User:"+wildcard) &&
		(matchesAny(f.hosts, r.Host) || covering && r.Host == wildcard) &&
		(matchesAny(f.operations, r.Operation) || covering && r.Operation == kmsg.ACLOperationAll) &&
		(isPrefix || !f.prefixed || len(f.resources) > 0) &&
		(!f.allow || r.Permission == kmsg.ACLPermissionTypeAllow) &&
		(!f.deny || r.Permission == kmsg.ACLPermissionTypeDeny)
}

// matchesAny reports whether value is one of those chosen. If none was chosen, every value matches.
func matchesAny[T comparable](chosen []T, value T) bool {
	return len(chosen) == 0 || slices.Contains(chosen, value)
}
