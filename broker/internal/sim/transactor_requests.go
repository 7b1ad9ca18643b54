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

// inputPlace is the partition whose offset the applications commit.
func inputPlace() place { return place{ordersTopic, 0} }

// version picks between the last version of the old protocol and the first of the new.
func (t *transactor) version(old int16) int16 {
	if t.bumps {
		return old + 1
	}
	return old
}

// coordinate sends a request to the leader of an internal partition, and repeats it if need be.
// code finds the error code of its response.
func coordinate[R kmsg.Response](t *transactor, at place, request kmsg.Request, code func(R) int16) (response R, err error) {
	harmful := request.Key() == kmsg.EndTxn.Int16() || request.Key() == kmsg.TxnOffsetCommit.Int16()
	err = t.retry(func() error {
		r, ok := t.route(at)
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		doubled := harmful && t.double(r.leader, request)
		response, err = ask[R](t.client, r.leader, request)
		if !t.bumps && (doubled || err != nil) {
			t.strays, t.exposed = true, t.exposed || harmful
		}
		if err == nil {
			err = t.judge(kmsg.NameForKey(request.Key()), code(response))
		}
		t.failed(r, err)
		return err
	})
	return response, err
}

func (t *transactor) init() error {
	return t.retry(func() error {
		r, ok := t.route(t.plan.transactionPlace(t.app.name))
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		t.born = time.Now()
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
		t.failed(r, err)
		return err
	})
}

// position waits until the application's offset is stable, and returns it.
func (t *transactor) position() (offset int64, err error) {
	err = t.retry(func() error {
		r, ok := t.route(t.plan.groupPlace(t.app.name))
		if !ok {
			return kerr.CoordinatorNotAvailable
		}
		offset, err = t.committed(r, t.app.name, inputPlace())
		t.failed(r, err)
		return err
	})
	return offset, err
}

func (t *transactor) addPartition(r route) error {
	if t.bumps || slices.Contains(t.added, r.key) {
		return nil
	}
	_, err := coordinate(t, t.plan.transactionPlace(t.app.name), &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: t.app.name, ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: r.topic, Partitions: []int32{r.index}}},
	}, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err == nil {
		t.added = append(t.added, r.key)
	}
	return err
}

func (t *transactor) produceTransactional(r route, batch record.Batch) receipt {
	request := t.produceRequest(r, -1, batch)
	request.TransactionID = &t.app.name
	if !t.bumps {
		request.Version = 11
	}
	if t.double(r.leader, request) && t.random.IntN(2) == 0 {
		return receipt{err: errImpatient} // the late copy is the only one
	}
	response, err := ask[*kmsg.ProduceResponse](t.client, r.leader, request)
	if t.failed(r, err) {
		return receipt{err: err}
	}
	p := response.Topics[0].Partitions[0]
	var expected []error
	if r.topic == churnTopic { // it may have lost earlier batches, or be another topic by now
		expected = append(fencing(), kerr.OutOfOrderSequenceNumber)
	}
	err = t.judge(fmt.Sprint("Produce to ", r.key), p.ErrorCode, expected...)
	t.failed(r, err)
	return receipt{p.BaseOffset, err}
}

// errImpatient is a timeout after which the client aborts.
var errImpatient = errors.New("gave up waiting")

func (t *transactor) sendOffset() error {
	if !t.bumps {
		_, err := coordinate(t, t.plan.transactionPlace(t.app.name), &kmsg.AddOffsetsToTxnRequest{
			Version: 3, TransactionalID: t.app.name, Group: t.app.name,
			ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		}, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode })
		if err != nil {
			return err
		}
	}
	input := inputPlace()
	_, err := coordinate(t, t.plan.groupPlace(t.app.name), &kmsg.TxnOffsetCommitRequest{
		Version: t.version(4), TransactionalID: t.app.name, Group: t.app.name, Generation: -1,
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: input.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: input.index, Offset: t.current.To, LeaderEpoch: -1},
		}}},
	}, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

func (t *transactor) end(commit bool) error {
	if !t.bumps && len(t.added) == 0 {
		return nil // the coordinator has not heard of it
	}
	response, err := coordinate(t, t.plan.transactionPlace(t.app.name), &kmsg.EndTxnRequest{
		Version: t.version(4), TransactionalID: t.app.name, Commit: commit,
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
	}, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	if err == nil && t.bumps {
		t.producer.ID, t.producer.Epoch = response.ProducerID, response.ProducerEpoch
		clear(t.sequences)
	}
	return err
}
