package api

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/peer"
)

// maxAuditDetail bounds the description of one change.
const maxAuditDetail = 2000

// A changeAuditor writes the changes that one request has made to the audit log.
type changeAuditor struct {
	*call
	api string
}

// logChange logs a change if code says that it succeeded, or that the wait for it ended and it may still
// take effect. It logs nothing for a change that failed.
func (t changeAuditor) logChange(code int16, r acl.Resource, format string, args ...any) {
	result := "OK"
	if code == kerr.RequestTimedOut.Code || code == kerr.CoordinatorNotAvailable.Code {
		result = kerr.TypedErrorForCode(code).Message
	} else if code != 0 {
		return
	}
	detail := fmt.Sprintf(format, args...)
	t.Audit.Changed(acl.Change{
		Client: t.client, API: t.api, Resource: r, Detail: detail[:min(len(detail), maxAuditDetail)], Result: result,
	})
}

// auditChanges logs what a request has changed. It names configs and users, but never gives a
// config's value or a credential.
func (c *call) auditChanges(req kmsg.Request, resp kmsg.Response) {
	if c.Audit == nil || resp == nil {
		return
	}
	t := changeAuditor{c, kmsg.NameForKey(req.Key())}
	t.topics(req, resp)
	t.groups(req, resp)
	t.configs(req, resp)
	t.security(req, resp)
	t.cluster(req, resp)
	t.markers(resp)
}

func (t changeAuditor) topics(request kmsg.Request, response kmsg.Response) {
	switch resp := response.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, topic := range unlessValidating(request.(*kmsg.CreateTopicsRequest).ValidateOnly, resp.Topics) {
			t.logChange(topic.ErrorCode, acl.Topic(topic.Topic), "created")
		}
	case *kmsg.CreatePartitionsResponse:
		for _, topic := range unlessValidating(request.(*kmsg.CreatePartitionsRequest).ValidateOnly, resp.Topics) {
			t.logChange(topic.ErrorCode, acl.Topic(topic.Topic), "added partitions")
		}
	case *kmsg.DeleteTopicsResponse:
		for _, topic := range resp.Topics {
			if topic.Topic != nil {
				t.logChange(topic.ErrorCode, acl.Topic(*topic.Topic), "deleted")
			} else {
				t.logChange(topic.ErrorCode, acl.Topic(""), "deleted the topic with id %x", topic.TopicID)
			}
		}
	case *kmsg.DeleteRecordsResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Topic(topic.Topic),
					"deleted records of partition %d below %d", p.Partition, p.LowWatermark)
			}
		}
	case *kmsg.ElectLeadersResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Topic(topic.Topic), "elected a leader of partition %d, by election type %d",
					p.Partition, request.(*kmsg.ElectLeadersRequest).ElectionType)
			}
		}
	case *kmsg.AlterReplicaLogDirsResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Topic(topic.Topic), "set the directory of partition %d",
					p.Partition)
			}
		}
	case *kmsg.AlterPartitionAssignmentsResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Topic(topic.Topic),
					"changed the reassignment of partition %d", p.Partition)
			}
		}
	}
}

func unlessValidating[T any](validateOnly bool, items []T) []T {
	if validateOnly {
		return nil
	}
	return items
}

func (t changeAuditor) groups(request kmsg.Request, response kmsg.Response) {
	switch resp := response.(type) {
	case *kmsg.DeleteGroupsResponse:
		for _, g := range resp.Groups {
			t.logChange(g.ErrorCode, acl.Group(g.Group), "deleted")
		}
	case *kmsg.OffsetDeleteResponse:
		const format = "deleted the offset of %s-%d"
		req := request.(*kmsg.OffsetDeleteRequest)
		if resp.ErrorCode != 0 { // such a response lists no partitions, so take them from the request
			for _, topic := range req.Topics {
				for _, p := range topic.Partitions {
					t.logChange(resp.ErrorCode, acl.Group(req.Group), format, topic.Topic, p.Partition)
				}
			}
			return
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Group(req.Group), format, topic.Topic, p.Partition)
			}
		}
	}
}

func (t changeAuditor) configs(request kmsg.Request, response kmsg.Response) {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	names := make(map[resource][]string)
	note := func(code int16, r resource, verb string) {
		owner, _ := ownerOfConfigs(r.kind, r.name)
		t.logChange(code, owner, "%s configs of %v %q: %s", verb, r.kind, r.name, strings.Join(names[r], ", "))
	}
	switch req := request.(type) {
	case *kmsg.AlterConfigsRequest:
		for _, r := range req.Resources {
			names[resource{r.ResourceType, r.ResourceName}] = mapSlice(r.Configs,
				func(c kmsg.AlterConfigsRequestResourceConfig) string { return c.Name })
		}
		for _, r := range unlessValidating(req.ValidateOnly, response.(*kmsg.AlterConfigsResponse).Resources) {
			note(r.ErrorCode, resource{r.ResourceType, r.ResourceName}, "replaced")
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, r := range req.Resources {
			names[resource{r.ResourceType, r.ResourceName}] = mapSlice(r.Configs,
				func(c kmsg.IncrementalAlterConfigsRequestResourceConfig) string { return c.Op.String() + " " + c.Name })
		}
		for _, r := range unlessValidating(req.ValidateOnly, response.(*kmsg.IncrementalAlterConfigsResponse).Resources) {
			note(r.ErrorCode, resource{r.ResourceType, r.ResourceName}, "altered")
		}
	}
}

func (t changeAuditor) security(request kmsg.Request, response kmsg.Response) {
	const format = "%s %v %v on %v %v %.300q for %.300q from %.100q"
	switch resp := response.(type) {
	case *kmsg.CreateACLsResponse:
		for i, result := range resp.Results {
			a := request.(*kmsg.CreateACLsRequest).Creations[i]
			t.logChange(result.ErrorCode, acl.Cluster(), format, "added",
				a.PermissionType, a.Operation, a.ResourcePatternType, a.ResourceType, a.ResourceName, a.Principal, a.Host)
		}
	case *kmsg.DeleteACLsResponse:
		for _, result := range resp.Results {
			if result.ErrorCode != 0 {
				t.logChange(result.ErrorCode, acl.Cluster(), "removed the ACLs that a filter matched")
			}
			for _, a := range result.MatchingACLs {
				t.logChange(a.ErrorCode, acl.Cluster(), format, "removed",
					a.PermissionType, a.Operation, a.ResourcePatternType, a.ResourceType, a.ResourceName, a.Principal, a.Host)
			}
		}
	case *kmsg.AlterClientQuotasResponse:
		req := request.(*kmsg.AlterClientQuotasRequest)
		for i, entry := range unlessValidating(req.ValidateOnly, resp.Entries) {
			t.logChange(entry.ErrorCode, acl.Cluster(), "altered quotas of %s",
				describeQuotaChange(req.Entries[i]))
		}
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		for _, result := range resp.Results {
			t.logChange(result.ErrorCode, acl.Cluster(), "altered the SCRAM credentials of %q", result.User)
		}
	}
}

func describeQuotaChange(entry kmsg.AlterClientQuotasRequestEntry) string {
	entity := mapSlice(entry.Entity, func(part kmsg.AlterClientQuotasRequestEntryEntity) string {
		if part.Name == nil {
			return "the default " + part.Type
		}
		return fmt.Sprintf("%s %.300q", part.Type, *part.Name)
	})
	changes := mapSlice(entry.Ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string {
		if op.Remove {
			return "no " + op.Key
		}
		return fmt.Sprintf("%s=%v", op.Key, op.Value)
	})
	return strings.Join(entity, " and ") + ": " + strings.Join(changes, ", ")
}

func (t changeAuditor) cluster(request kmsg.Request, response kmsg.Response) {
	switch resp := response.(type) {
	case *kmsg.UpdateFeaturesResponse:
		req := request.(*kmsg.UpdateFeaturesRequest)
		for _, update := range unlessValidating(req.ValidateOnly, req.FeatureUpdates) {
			t.logChange(resp.ErrorCode, acl.Cluster(), "set the feature %s to %d",
				update.Feature, update.MaxVersionLevel)
		}
	case *kmsg.UnregisterBrokerResponse:
		t.logChange(resp.ErrorCode, acl.Cluster(), "unregistered broker %d",
			request.(*kmsg.UnregisterBrokerRequest).BrokerID)
	case *kmsg.UnregisterControllerResponse:
		t.logChange(resp.ErrorCode, acl.Cluster(), "unregistered controller %d",
			request.(*kmsg.UnregisterControllerRequest).ControllerID)
	case *kmsg.AddRaftVoterResponse:
		t.logChange(resp.ErrorCode, acl.Cluster(), "added voter %d",
			request.(*kmsg.AddRaftVoterRequest).VoterID)
	case *kmsg.RemoveRaftVoterResponse:
		t.logChange(resp.ErrorCode, acl.Cluster(), "removed voter %d",
			request.(*kmsg.RemoveRaftVoterRequest).VoterID)
	}
}

// markers logs the transactions that an administrator has ended. It leaves out the markers that
// transaction coordinators send.
func (t changeAuditor) markers(response kmsg.Response) {
	resp, ok := response.(*kmsg.WriteTxnMarkersResponse)
	if !ok || strings.HasPrefix(t.clientID, peer.ClientIDPrefix) && t.mayWithoutAudit(acl.ClusterAction, acl.Cluster()) {
		return
	}
	for _, m := range resp.Markers {
		for _, topic := range m.Topics {
			for _, p := range topic.Partitions {
				t.logChange(p.ErrorCode, acl.Topic(topic.Topic), "ended the transaction of producer %d in partition %d",
					m.ProducerID, p.Partition)
			}
		}
	}
}
