package state

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A topicRef is how a DeleteTopics request names a topic.
type topicRef struct {
	name  string
	named bool // distinguishes an empty name from none
	id    protocol.TopicID
}

func topicRefs(req *kmsg.DeleteTopicsRequest) (refs []topicRef) {
	if req.Version < 6 {
		for _, name := range req.TopicNames {
			refs = append(refs, topicRef{name: name, named: true})
		}
		return refs
	}
	for _, t := range req.Topics {
		ref := topicRef{id: t.TopicID}
		if t.Topic != nil {
			ref.name, ref.named = *t.Topic, true
		}
		refs = append(refs, ref)
	}
	return refs
}

func (ref topicRef) answer(refused *refusal.Error) kmsg.DeleteTopicsResponseTopic {
	out := kmsg.DeleteTopicsResponseTopic{TopicID: ref.id}
	if ref.named {
		out.Topic = &ref.name
	}
	out.ErrorCode, out.ErrorMessage = refused.Fields()
	return out
}

// deleteTopics serves key 20, v0-6.
func (d *draft) deleteTopics(req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if !d.Config.DeleteTopicEnable {
		if req.Version < 3 { // these clients do not know TOPIC_DELETION_DISABLED
			return errorResponse(req, refusal.Of(kerr.InvalidRequest))
		}
		return errorResponse(req, refusal.New(kerr.TopicDeletionDisabled,
			"Topic deletion is disabled: delete.topic.enable is false."))
	}
	refs := topicRefs(req)
	given := map[topicRef]int{}
	for _, ref := range refs {
		given[ref]++
	}
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	var topics []*metadata.Topic
	for ref := range distinct(refs, refs) {
		t, refused := d.findToDelete(ref, given)
		if t != nil {
			if !ref.named && given[topicRef{name: t.Name, named: true}] == 1 {
				continue // the request names this topic twice, and the entry with the name gets the error
			}
			ref = topicRef{name: t.Name, named: true, id: t.ID}
		}
		if refused == nil {
			topics = append(topics, t)
		}
		resp.Topics = append(resp.Topics, ref.answer(refused))
	}
	d.delete(d.Principal, 0, topics...)
	return resp
}

func (d *draft) findToDelete(ref topicRef, given map[topicRef]int) (*metadata.Topic, *refusal.Error) {
	switch hasID := ref.id != (protocol.TopicID{}); {
	case !ref.named && !hasID:
		return nil, refusal.New(kerr.InvalidRequest, "Neither topic name nor id were specified.")
	case ref.named && hasID:
		return nil, refusal.New(kerr.InvalidRequest, "You may not specify both topic name and topic id.")
	case given[ref] > 1 && hasID:
		return nil, refusal.New(kerr.InvalidRequest, "Duplicate topic id.")
	case given[ref] > 1:
		return nil, refusal.New(kerr.InvalidRequest, "Duplicate topic name.")
	case hasID:
		if t := d.Image.TopicByID(ref.id); t != nil {
			return t, nil
		}
		return nil, refusal.New(kerr.UnknownTopicID, "This server does not host this topic ID.")
	}
	t := d.Image.Topic(ref.name)
	if t == nil {
		return nil, refusal.New(kerr.UnknownTopicOrPartition,
			"This server does not host this topic-partition.")
	}
	if given[topicRef{id: t.ID}] > 0 {
		return t, refusal.New(kerr.InvalidRequest,
			"The provided topic name maps to an ID that was already supplied.")
	}
	return t, nil
}
