package state

import (
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// maxRequestSize bounds the work of one decision, because no broker can be fenced while a decision is
// made. It is ample for a request that names every partition.
const maxRequestSize = 8 << 20

// Admin decides a client's request. The response is nil if this package does not serve that API. The
// error codes are Kafka's. So are most messages, because tools and scripts match on them.
func (v View) Admin(request kmsg.Request) (Decision, kmsg.Response) {
	if len(request.AppendTo(nil)) > maxRequestSize {
		return Decision{}, errorResponse(request,
			refusal.New(kerr.PolicyViolation, "The request exceeds %d MiB; split it.", maxRequestSize>>20))
	}
	d := v.draft()
	var resp kmsg.Response
	switch req := request.(type) {
	case *kmsg.CreateTopicsRequest:
		return d.createTopics(req)
	case *kmsg.CreatePartitionsRequest:
		return d.createPartitions(req)
	case *kmsg.AlterConfigsRequest:
		return d.alterConfigs(req)
	case *kmsg.IncrementalAlterConfigsRequest:
		return d.incrementalAlterConfigs(req)
	case *kmsg.UpdateFeaturesRequest:
		return d.updateFeatures(req)
	case *kmsg.AlterClientQuotasRequest:
		return d.alterClientQuotas(req)
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		resp = d.alterSCRAMCredentials(req)
	case *kmsg.CreateACLsRequest:
		resp = d.createACLs(req)
	case *kmsg.DeleteACLsRequest:
		resp = d.deleteACLs(req)
	case *kmsg.DeleteTopicsRequest:
		resp = d.deleteTopics(req)
	case *kmsg.ElectLeadersRequest:
		resp = d.electLeaders(req)
	case *kmsg.AlterPartitionAssignmentsRequest:
		resp = d.alterReassignments(req)
	case *kmsg.ListPartitionReassignmentsRequest:
		resp = d.listReassignments(req)
	case *kmsg.UnregisterBrokerRequest:
		resp = d.unregisterBroker(req)
	case *kmsg.UnregisterControllerRequest:
		resp = d.unregisterController(req)
	}
	return d.Decision, resp
}

// ErrorResponse returns the response in which the request, and each item in it, failed. It returns nil if
// Admin does not serve that API.
func ErrorResponse(request kmsg.Request, code *kerr.Error, message string) kmsg.Response {
	return errorResponse(request, refusal.New(code, "%s", message))
}

func errorResponse(request kmsg.Request, refused *refusal.Error) kmsg.Response {
	code, message := refused.Fields()
	response := request.ResponseKind()
	switch resp := response.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, t := range request.(*kmsg.CreateTopicsRequest).Topics {
			out := kmsg.NewCreateTopicsResponseTopic()
			out.Topic, out.ErrorCode, out.ErrorMessage = t.Topic, code, message
			resp.Topics = append(resp.Topics, out)
		}
	case *kmsg.CreatePartitionsResponse:
		for _, t := range request.(*kmsg.CreatePartitionsRequest).Topics {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
				Topic: t.Topic, ErrorCode: code, ErrorMessage: message,
			})
		}
	case *kmsg.DeleteTopicsResponse:
		for _, ref := range topicRefs(request.(*kmsg.DeleteTopicsRequest)) {
			resp.Topics = append(resp.Topics, ref.answer(refused))
		}
	case *kmsg.AlterConfigsResponse:
		for _, r := range request.(*kmsg.AlterConfigsRequest).Resources {
			resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName,
				ErrorCode: code, ErrorMessage: message,
			})
		}
	case *kmsg.IncrementalAlterConfigsResponse:
		for _, r := range request.(*kmsg.IncrementalAlterConfigsRequest).Resources {
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName,
				ErrorCode: code, ErrorMessage: message,
			})
		}
	case *kmsg.CreateACLsResponse:
		resp.Results = slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: code, ErrorMessage: message}},
			len(request.(*kmsg.CreateACLsRequest).Creations))
	case *kmsg.DeleteACLsResponse:
		resp.Results = slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}},
			len(request.(*kmsg.DeleteACLsRequest).Filters))
	case *kmsg.AlterClientQuotasResponse:
		for _, entry := range request.(*kmsg.AlterClientQuotasRequest).Entries {
			resp.Entries = append(resp.Entries, quotaAnswer(entry, refused))
		}
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		users := credentialUsers(request.(*kmsg.AlterUserSCRAMCredentialsRequest))
		for user := range distinct(users, users) {
			resp.Results = append(resp.Results, credentialAnswer(user, refused))
		}
	case *kmsg.ElectLeadersResponse:
		failElections(request.(*kmsg.ElectLeadersRequest), resp, refused)
	case *kmsg.AlterPartitionAssignmentsResponse:
		failReassignments(request.(*kmsg.AlterPartitionAssignmentsRequest), resp, refused)
	case *kmsg.ListPartitionReassignmentsResponse:
		resp.ErrorCode, resp.ErrorMessage = code, message
	case *kmsg.UpdateFeaturesResponse:
		resp.ErrorCode, resp.ErrorMessage = code, message
	case *kmsg.UnregisterBrokerResponse:
		resp.ErrorCode, resp.ErrorMessage = code, message
	case *kmsg.UnregisterControllerResponse:
		resp.ErrorCode, resp.ErrorMessage = code, message
	default:
		return nil
	}
	return response
}

func failElections(req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse, refused *refusal.Error) {
	code, message := refused.Fields()
	resp.ErrorCode = code
	for _, t := range req.Topics {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ElectLeadersResponseTopicPartition{
				Partition: p, ErrorCode: code, ErrorMessage: message,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func failReassignments(
	req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse,
	refused *refusal.Error,
) {
	resp.ErrorCode, resp.ErrorMessage = refused.Fields()
	for _, t := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// repeated returns the keys that occur more than once.
func repeated[K comparable](keys []K) map[K]bool {
	seen, twice := map[K]bool{}, map[K]bool{}
	for _, key := range keys {
		if seen[key] {
			twice[key] = true
		}
		seen[key] = true
	}
	return twice
}

// distinct yields the first item with each key, and whether others have that key too.
func distinct[T any, K comparable](items []T, keys []K) iter.Seq2[T, bool] {
	return func(yield func(T, bool) bool) {
		twice, done := repeated(keys), map[K]bool{}
		for i, key := range keys {
			if !done[key] && !yield(items[i], twice[key]) {
				return
			}
			done[key] = true
		}
	}
}
