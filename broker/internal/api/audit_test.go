package api

import (
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// A coordinator gives this code when the wait for its commit ends, also because the client has gone.
func TestADeletionWhoseOutcomeIsUnknownIsAudited(t *testing.T) {
	var log testkit.LogBuffer
	h := new(Handler)
	h.Audit = acl.NewAudit(slog.New(slog.NewTextHandler(&log, nil)))
	defer h.Audit.Close()
	c := call{connection: &connection{Handler: h}}
	for _, code := range []int16{kerr.CoordinatorNotAvailable.Code, kerr.GroupIDNotFound.Code} {
		c.auditChanges(&kmsg.DeleteGroupsRequest{},
			&kmsg.DeleteGroupsResponse{Groups: []kmsg.DeleteGroupsResponseGroup{{Group: "g", ErrorCode: code}}})
		c.auditChanges(&kmsg.OffsetDeleteRequest{Group: "h", Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 3}}},
		}}, &kmsg.OffsetDeleteResponse{ErrorCode: code})
	}
	if log.Count("audit=changed") != 2 || log.Count("result=COORDINATOR_NOT_AVAILABLE") != 2 || log.Count("offset of t-3") != 1 {
		t.Errorf("the audit log has:\n%s", &log)
	}
}
