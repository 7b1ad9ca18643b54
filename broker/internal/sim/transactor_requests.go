package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol/record"
)

// inputPartition is the partition whose offset the applications commit.
func inputPartition() topicPartition { return topicPartition{ordersTopic, 0} }

// version picks between the last version of the old protocol and the first of the new.
func (t *transactor) version(old int16) int16 {
	if t.transactionV2 {
		return old + 1
	}
	return old
}

// coordinate sends a request to the coordinator that leads an internal partition, and retries as a real
// client would. code extracts the error code from the response.
func coordinate[R kmsg.Response](
	t *transactor, tp topicPartition, request kmsg.Request, code func(R) int16,
) (response R, err error) {
	harmfulIfLate := request.Key() == kmsg.EndTxn.Int16() || request.Key() == kmsg.TxnOffsetCommit.Int16()
	err = t.retry(func() error {
		r, ok := t.route(tp)
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		copySent := false
		if harmfulIfLate {
			copySent = t.maybeSendLateCopy(r.leader, request)
		}
		response, err = ask[R](t.client, r.leader, request)
		if !t.transactionV2 && (copySent || err != nil) {
			t.lateRequest = true
			t.exposed = t.exposed || harmfulIfLate
		}
		if err == nil {
			err = t.checkTransactional(kmsg.NameForKey(request.Key()), code(response))
		}
		t.forgetRouteOnError(r, err)
		return err
	})
	return response, err
}

func (t *transactor) init() error {
	return t.retry(func() error {
		r, ok := t.route(t.plan.transactionPartition(t.app.name))
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		t.initSentAt = time.Now()
		end := t.app.beginInit()
		response, err := ask[*kmsg.InitProducerIDResponse](t.client, r.leader, &kmsg.InitProducerIDRequest{
			Version: t.version(4), TransactionalID: &t.app.name, ProducerID: -1, ProducerEpoch: -1,
			TransactionTimeoutMillis: int32(transactionTimeout.Milliseconds()),
		})
		end(err == nil)
		if err == nil {
			t.producer = record.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch, Transactional: true}
			err = t.check("InitProducerId", response.ErrorCode, kerr.ConcurrentTransactions)
		}
		t.forgetRouteOnError(r, err)
		return err
	})
}

// stableOffset waits until the application's offset is stable, and returns it.
func (t *transactor) stableOffset() (offset int64, err error) {
	err = t.retry(func() error {
		r, ok := t.route(t.plan.groupPartition(t.app.name))
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		offset, err = t.committed(r, t.app.name, inputPartition())
		t.forgetRouteOnError(r, err)
		return err
	})
	return offset, err
}

func (t *transactor) addPartition(r route) error {
	if t.transactionV2 || slices.Contains(t.added, r.key) {
		return nil
	}
	_, err := coordinate(t, t.plan.transactionPartition(t.app.name), &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: t.app.name, ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: r.topic, Partitions: []int32{r.index}}},
	}, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err == nil {
		t.added = append(t.added, r.key)
	}
	return err
}

func (t *transactor) produceTransactional(r route, batch record.Batch) produceResult {
	request := t.produceRequest(r, -1, batch)
	request.TransactionID = &t.app.name
	if !t.transactionV2 {
		request.Version = 11
	}
	copySent := t.maybeSendLateCopy(r.leader, request)
	if copySent && t.random.IntN(2) == 0 {
		return produceResult{err: errGaveUp} // the late copy is the only one
	}
	response, err := ask[*kmsg.ProduceResponse](t.client, r.leader, request)
	t.forgetRouteOnError(r, err)
	if err != nil {
		return produceResult{err: err}
	}
	p := response.Topics[0].Partitions[0]
	var expected []error
	if r.topic == churnTopic { // it may have lost earlier batches, or be another topic by now
		expected = append(fencingErrors(), kerr.OutOfOrderSequenceNumber)
	}
	err = t.checkTransactional(fmt.Sprint("Produce to ", r.key), p.ErrorCode, expected...)
	t.forgetRouteOnError(r, err)
	return produceResult{p.BaseOffset, err}
}

// errGaveUp is a timeout after which the client does not retry, but aborts the transaction.
var errGaveUp = errors.New("gave up waiting")

func (t *transactor) sendOffset() error {
	if !t.transactionV2 {
		_, err := coordinate(t, t.plan.transactionPartition(t.app.name), &kmsg.AddOffsetsToTxnRequest{
			Version: 3, TransactionalID: t.app.name, Group: t.app.name,
			ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		}, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode })
		if err != nil {
			return err
		}
	}
	input := inputPartition()
	_, err := coordinate(t, t.plan.groupPartition(t.app.name), &kmsg.TxnOffsetCommitRequest{
		Version: t.version(4), TransactionalID: t.app.name, Group: t.app.name, Generation: -1,
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: input.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: input.index, Offset: t.current.To, LeaderEpoch: -1},
		}}},
	}, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

// A transactionResult is what an EndTxn asks for.
type transactionResult int

const (
	abortTransaction transactionResult = iota
	commitTransaction
)

func (t *transactor) end(result transactionResult) error {
	if !t.transactionV2 && len(t.added) == 0 {
		return nil // the coordinator has not heard of it
	}
	response, err := coordinate(t, t.plan.transactionPartition(t.app.name), &kmsg.EndTxnRequest{
		Version: t.version(4), TransactionalID: t.app.name, Commit: result == commitTransaction,
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
	}, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	if err == nil && t.transactionV2 {
		t.producer.ID, t.producer.Epoch = response.ProducerID, response.ProducerEpoch
		clear(t.sequences)
	}
	return err
}
