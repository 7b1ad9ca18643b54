package conformance

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDescribeTransactionsFollowsATransaction(t *testing.T) {
	all(kmsg.DescribeTransactions).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		want := describedTransaction{
			TransactionalID: x.name, State: "Empty", TimeoutMillis: forever, StartTimestamp: -1, ProducerID: x.id,
		}
		equal(c, "new", c.describeTransaction(x.name), want)

		before := now()
		x.write(topic, "a")
		got := c.describeTransaction(x.name)
		c.check(before <= got.StartTimestamp && got.StartTimestamp <= now(), "started at %d", got.StartTimestamp)
		want.State, want.StartTimestamp = "Ongoing", got.StartTimestamp
		want.Topics = []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: topic.name, Partitions: []int32{0}}}
		equal(c, "open", got, want)

		x.finish(commit)
		want.State, want.ProducerEpoch, want.Topics = "CompleteCommit", 1, nil
		equal(c, "committed", c.describeTransaction(x.name), want)

		unknown := uniqueName()
		equal(c, "unknown", c.describeTransaction(unknown),
			describedTransaction{TransactionalID: unknown, ErrorCode: kerr.TransactionalIDNotFound.Code})
		c.code("no name", c.describeTransaction("").ErrorCode, kerr.InvalidRequest)
	})
}

func TestListTransactionsFilters(t *testing.T) {
	type (
		request = kmsg.ListTransactionsRequest
		listed  = kmsg.ListTransactionsResponseTransactionState
	)
	all(kmsg.ListTransactions).each(t, func(c *client) {
		idle, busy := c.newTransactor(secondProtocol), c.newTransactor(secondProtocol)
		busy.write(c.newTopic(1), "a")
		list := func(change func(*request)) (response *kmsg.ListTransactionsResponse) {
			r := &request{ProducerIDFilters: []int64{idle.id, busy.id}, DurationFilterMillis: -1}
			change(r)
			c.persist(func() int16 {
				response = call[*kmsg.ListTransactionsResponse](c, r)
				return response.ErrorCode
			})
			return response
		}
		both := []listed{
			{TransactionalID: idle.name, ProducerID: idle.id, TransactionState: "Empty"},
			{TransactionalID: busy.name, ProducerID: busy.id, TransactionState: "Ongoing"},
		}
		sameItems(c, "by producer", list(func(*request) {}).TransactionStates, both)

		byState := list(func(r *request) { r.StateFilters = []string{"Ongoing", "Dead", "empty"} })
		sameItems(c, "by state", byState.TransactionStates, both[1:])
		equal(c, "unknown states", byState.UnknownStateFilters, []string{"empty"})
		sameItems(c, "by an unknown state", list(func(r *request) { r.StateFilters = []string{"x"} }).TransactionStates, nil)
		if c.version >= 1 {
			// One that has never begun counts as having run since 1970.
			sameItems(c, "by duration", list(func(r *request) { r.DurationFilterMillis = 3_600_000 }).TransactionStates, both[:1])
			sameItems(c, "by all time", list(func(r *request) { r.DurationFilterMillis = math.MaxInt64 }).TransactionStates, nil)
		}
		if c.version >= 2 {
			matching := func(pattern string) *kmsg.ListTransactionsResponse {
				return list(func(r *request) { r.TransactionalIDPattern = &pattern })
			}
			sameItems(c, "by pattern", matching("c|"+busy.name[:12]+".*").TransactionStates, both[1:])
			sameItems(c, "by a part of the name", matching(busy.name[:12]).TransactionStates, nil)
			sameItems(c, "by no pattern", matching("").TransactionStates, both)
			c.code("bad pattern", matching("(").ErrorCode, kerr.InvalidRegularExpression)
		}
	})
}

type marker = kmsg.WriteTxnMarkersRequestMarker

func (c *client) writeMarker(m marker, name string, partition int32) int16 {
	c.Helper()
	m.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: name, Partitions: []int32{partition}}}
	answer := only(c, call[*kmsg.WriteTxnMarkersResponse](c, &kmsg.WriteTxnMarkersRequest{Markers: []marker{m}}).Markers)
	equal(c, "producer", answer.ProducerID, m.ProducerID)
	return only(c, only(c, answer.Topics).Partitions).ErrorCode
}

func (c *client) openTransactionStart(t topic) int64 {
	c.Helper()
	response := call[*kmsg.DescribeProducersResponse](c, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
	})
	return only(c, only(c, only(c, response.Topics).Partitions).ActiveProducers).CurrentTxnStartOffset
}

func TestAnOperatorAbortsATransactionWithAMarker(t *testing.T) {
	all(kmsg.WriteTxnMarkers).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(firstProtocol).successor()
		c.store(topic, 0, valued("before"))
		x.write(topic, "hanging")
		c.store(topic, 0, valued("after"))
		equal(c, "the open transaction", c.openTransactionStart(topic), 1)

		m := marker{ProducerID: x.id, ProducerEpoch: x.epoch, CoordinatorEpoch: 5}
		stale := m
		stale.ProducerEpoch--
		c.code("old producer epoch", c.writeMarker(stale, topic.name, 0), kerr.InvalidProducerEpoch)
		c.code("missing partition", c.writeMarker(m, topic.name, 1), kerr.UnknownTopicOrPartition)
		c.code("missing topic", c.writeMarker(m, uniqueName(), 0), kerr.UnknownTopicOrPartition)
		c.ok("abort", c.writeMarker(m, topic.name, 0))
		equal(c, "records", c.visible(topic), []string{"before", "after"})
		equal(c, "the open transaction", c.openTransactionStart(topic), -1)

		c.code("with none open", c.writeMarker(m, topic.name, 0), nil)
		equal(c, "aborted transactions", len(c.fetchCommitted(topic, 0).AbortedTransactions), 1)
		m.CoordinatorEpoch--
		c.code("old coordinator", c.writeMarker(m, topic.name, 0), kerr.TransactionCoordinatorFenced)
	})
}

func TestARepeatedMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	all(kmsg.WriteTxnMarkers).since(2).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		x.write(topic, "first")
		x.finish(commit)
		repeated := marker{ProducerID: x.id, ProducerEpoch: x.epoch, Committed: true, TransactionVersion: 2}
		c.code("with none open", c.writeMarker(repeated, topic.name, 0), nil)
		x.write(topic, "second")
		c.code("with the next open", c.writeMarker(repeated, topic.name, 0), kerr.InvalidProducerEpoch)
		x.finish(abort)
		equal(c, "records", c.visible(topic), []string{"first"})
	})
}

func TestTransactionVersionIsAtItsHighestLevel(t *testing.T) {
	latest(kmsg.UpdateFeatures).each(t, func(c *client) {
		const name, upgrade = "transaction.version", 1
		finalized := find(c, c.apiVersions(apiVersionsRequest()).FinalizedFeatures,
			func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == name })
		equal(c, "level", finalized.MaxVersionLevel, 2)
		update := func(level int16, kind int8) int16 {
			return call[*kmsg.UpdateFeaturesResponse](c, &kmsg.UpdateFeaturesRequest{
				TimeoutMillis: forever, ValidateOnly: true,
				FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: name, MaxVersionLevel: level, UpgradeType: kind}},
			}).ErrorCode
		}
		c.code("the same level", update(2, upgrade), nil)
		c.code("a higher one", update(3, upgrade), kerr.InvalidUpdateVersion)
		c.code("a lower one", update(1, upgrade+1), differs(nil, kerr.InvalidUpdateVersion))
	})
}
