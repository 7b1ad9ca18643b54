package api

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	maxTopicsRequestBytes = 4 << 10
	// maxListedDeleted keeps a reply to a few MB.
	maxListedDeleted = 10_000
)

// topics serves the private [protocol.TopicsKey].
func (b *BrokerHandler) topics(c *call, req protocol.TopicsRequest) (reply protocol.TopicsReply) {
	var err error
	switch req.Action {
	case protocol.ListProducers:
		if topic := c.image().Topic(req.Topic); topic != nil {
			reply.Producers, reply.More = b.Replicas.ProducersOf(topic.ID, time.Now())
		}
	case protocol.ListDeleted:
		reply, err = c.listDeleted(req.Topic)
	case protocol.Undelete:
		reply, err = c.undelete(req)
	case protocol.Purge:
		err = c.purge(req)
	default:
		err = refusal.New(kerr.InvalidRequest, "this release has no action %.100q for topics", req.Action)
	}
	if err != nil {
		return protocol.TopicsReply{ErrorCode: refusal.Code(err), ErrorMessage: err.Error()}
	}
	return reply
}

func (c *call) listDeleted(name string) (reply protocol.TopicsReply, _ error) {
	image := c.image()
	if err := image.Level().Require(format.Level2, "keeping deleted topics"); err != nil {
		return reply, err
	}
	for topic := range image.DeletedTopics() {
		deletion := topic.Deletion
		if name != "" && deletion.Name != name || !c.mayWithoutAudit(acl.Describe, acl.Topic(deletion.Name)) {
			continue
		}
		if len(reply.Deleted) == maxListedDeleted {
			reply.More = true
			if name == "" {
				break
			}
			reply.Deleted = reply.Deleted[1:] // when listing one name, keep its most recent deletions
		}
		listed := protocol.DeletedTopic{
			Name: deletion.Name, ID: topic.ID.String(), DeletedAt: time.UnixMilli(deletion.At).UTC(),
			Partitions: topic.PartitionCount(), Replicas: len(topic.Partition(0).Target()),
		}
		if deletion.Until != metadata.Forever {
			listed.PurgeAt = new(time.UnixMilli(deletion.Until).UTC())
		}
		reply.Deleted = append(reply.Deleted, listed)
	}
	return reply, nil
}

func topicIDOf(req protocol.TopicsRequest) (protocol.TopicID, error) {
	id, ok := protocol.ParseUUID(req.ID)
	if !ok {
		return id, refusal.New(kerr.InvalidRequest, "%.100q is no topic id: see ottla topic list --deleted", req.ID)
	}
	return id, nil
}

func (c *call) undelete(req protocol.TopicsRequest) (reply protocol.TopicsReply, _ error) {
	id, err := topicIDOf(req)
	if err != nil {
		return reply, err
	}
	undelete := c.Controller.Undelete
	if req.DryRun {
		undelete = c.Controller.CheckUndelete
	}
	outcome, err := undelete(c.ctx, controller.Undeletion{
		Name: req.Topic, ID: id, Replace: req.Replace,
		Principal: c.client.Principal, OnlyOwn: !c.mayWithoutAudit(acl.Alter, acl.Cluster()),
	})
	c.role.awaitApplied(c.ctx, outcome.Index)
	if outcome.Replaced != (protocol.TopicID{}) {
		reply.Replaced = outcome.Replaced.String()
		c.auditTopic(req, nil, "deleted the topic with id %s, which had taken the name", reply.Replaced)
	}
	c.auditTopic(req, err, "undeleted the topic with id %s", id)
	return reply, err
}

// purge removes a deleted topic for good. It succeeds if the topic is gone already, so that it may be
// repeated.
func (c *call) purge(req protocol.TopicsRequest) error {
	id, err := topicIDOf(req)
	if err != nil {
		return err
	}
	topic := c.image().StoredTopic(id)
	if topic == nil {
		return nil
	}
	// The client's rights were checked for req.Topic, so the id must belong to a topic of that name.
	if !topic.Deleted() || topic.Deletion.Name != req.Topic {
		return refusal.New(kerr.UnknownTopicOrPartition, "no deleted topic %.300q has the id %s", req.Topic, id)
	}
	if req.DryRun {
		return nil
	}
	index, err := c.Controller.Purge(c.ctx, id)
	c.role.awaitApplied(c.ctx, index)
	if c.image().TopicByID(id) != nil {
		return refusal.New(kerr.TopicAlreadyExists, "somebody has just undeleted it")
	}
	c.auditTopic(req, err, "purged the deleted topic with id %s", id)
	return err
}

func (c *call) auditTopic(req protocol.TopicsRequest, outcome error, format string, args ...any) {
	if c.Audit != nil && !req.DryRun {
		changeAuditor{c, c.route.name()}.logChange(refusal.Code(outcome), acl.Topic(req.Topic), format, args...)
	}
}

func decodeTopics(body []byte) (protocol.TopicsRequest, error) {
	var req protocol.TopicsRequest
	if len(body) > maxTopicsRequestBytes {
		return req, fmt.Errorf("the request exceeds %d bytes", maxTopicsRequestBytes)
	}
	if json.Unmarshal(body, &req) != nil {
		return req, protocol.ErrMalformed
	}
	return req, nil
}

// authorizeTopics checks the rights for each action:
//
//   - ListDeleted needs none, and lists only the topics that the client may describe.
//   - Undelete needs the rights to both delete and create the topic. Create alone would let any producer
//     bring back a topic that was deleted on purpose. The controller also checks that this principal is
//     the one that deleted it. Alter on the cluster replaces all of these conditions, since its holder
//     can grant itself any right.
//   - Every other action needs the right to delete the topic.
func authorizeTopics(c *call, req protocol.TopicsRequest, serve func() protocol.TopicsReply) protocol.TopicsReply {
	mayDelete := func() bool {
		return c.mayWithoutAudit(acl.Delete, acl.Cluster()) || c.may(acl.Delete, acl.Topic(req.Topic))
	}
	var allowed bool
	switch req.Action {
	case protocol.ListDeleted:
		allowed = true
	case protocol.Undelete:
		allowed = c.mayWithoutAudit(acl.Alter, acl.Cluster()) || mayDelete() && c.mayCreate(req.Topic)
	default:
		allowed = mayDelete()
	}
	if !allowed {
		return protocol.TopicsReply{ErrorCode: kerr.TopicAuthorizationFailed.Code}
	}
	return serve()
}
