package conformance

import (
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFindCoordinatorCreatesTheTransactionLog(t *testing.T) {
	all(kmsg.FindCoordinator).since(1).each(t, func(c *client) {
		got := c.findCoordinator(transactionKey, c.newTransactor(secondProtocol).name)
		c.ok("find", got.ErrorCode)
		equal(c, "address", hostPort(got.Host, got.Port), target.bootstrap)

		described := c.describe("__transaction_state")
		c.check(described.IsInternal, "the topic is not internal")
		log := topic{*described.Topic, described.TopicID}
		equal(c, "cleanup.policy", c.topicConfig(log, "cleanup.policy"), "compact")
		equal(c, "unclean elections", c.topicConfig(log, "unclean.leader.election.enable"), "false")
		c.code("a client's write", c.produce(log, 0, batchOf("a").encode()).ErrorCode, kerr.InvalidTopicException)
	})
}

func TestANewInstanceAbortsAndFencesTheOneBeforeIt(t *testing.T) {
	all(kmsg.InitProducerID).each(t, func(c *client) {
		c.eachProtocol(func(old *transactor) {
			c, topic := old.client, old.newTopic(1)
			equal(c, "first epoch", old.epoch, 0)
			old.write(topic, "lost")

			next := old.successor()
			equal(c, "successor", next.producer, producer{old.id, 2})
			c.code("the old write", old.tryWrite(topic, "late"), kerr.InvalidProducerEpoch)
			c.code("the old commit", old.tryEnd(commit), kerr.ProducerFenced)
			c.code("the old abort", old.tryEnd(abort), kerr.ProducerFenced)
			if c.version >= 3 {
				c.code("the old bump", old.init(), old.fenced(4))
			}
			next.write(topic, "kept")
			next.finish(commit)
			equal(c, "records", c.visible(topic), []string{"kept"})
		})
	})
}

func TestAProducerMayBumpItsEpochAndRepeatTheRequest(t *testing.T) {
	all(kmsg.InitProducerID).since(3).each(t, func(c *client) {
		x := c.newTransactor(firstProtocol)
		first := x.producer
		for _, try := range []string{"bump", "retry"} {
			x = x.as(first)
			c.ok(try, x.init())
			equal(c, try, x.producer, producer{first.id, 1})
		}
		c.code("a later epoch", x.as(producer{x.id, 9}).init(), x.fenced(4))
		c.code("another id", x.as(producer{x.id + 1, 1}).init(), x.fenced(4))
		x.successor()
		c.code("the retry after a new instance", x.init(), x.fenced(4))

		forgotten := c.uninitialized(firstProtocol).as(producer{x.id, 7})
		c.ok("an id that the coordinator does not know", forgotten.init())
		c.check(forgotten.id != x.id && forgotten.epoch == 0, "it became %v", forgotten.producer)
	})
}

// The producer cannot know whether its write arrived, so the same sequence must not hide new data.
func TestABumpAfterAnAmbiguousWriteLetsTheSequenceBeUsedAgain(t *testing.T) {
	latest(kmsg.InitProducerID).each(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			topic := x.newTopic(1)
			x.write(topic, "ambiguous")
			x.ok("bump", x.init())
			equal(x.client, "epoch", x.epoch, 1)
			x.write(topic, "different")
			x.finish(commit)
			equal(x.client, "records", x.visible(topic), []string{"different"})
		})
	})
}

func TestAFencedProducerCannotAbortItsSuccessorsTransaction(t *testing.T) {
	latest(kmsg.InitProducerID).each(t, func(c *client) {
		topic, zombie := c.newTopic(1), c.newTransactor(secondProtocol)
		live := zombie.successor()
		live.write(topic, "a")
		c.code("the zombie's bump", zombie.init(), kerr.ProducerFenced)
		// Kafka aborts first, and looks at the epoch afterwards.
		c.code("the commit", live.tryEnd(commit), differs(kerr.InvalidTxnState, nil))
	})
}

func TestInitProducerIDChecksTheTimeout(t *testing.T) {
	all(kmsg.InitProducerID).each(t, func(c *client) {
		x := c.uninitialized(firstProtocol)
		for _, x.timeout = range []int32{-1, 0, 900_001} {
			c.code("timeout "+show(x.timeout), x.init(), kerr.InvalidTransactionTimeout)
		}
		x.timeout = 900_000
		c.code("the longest timeout", x.init(), nil)
	})
}

func TestAddPartitionsTakesAllOrNone(t *testing.T) {
	all(kmsg.AddPartitionsToTxn).until(3).each(t, func(c *client) {
		topic, x := c.newTopic(3), c.newTransactor(firstProtocol)
		equal(c, "with a missing partition", x.addCodes(topic.name, 0, 3),
			map[int32]int16{0: kerr.OperationNotAttempted.Code, 3: kerr.UnknownTopicOrPartition.Code})
		c.code("missing topic", x.add(missingTopic()), kerr.UnknownTopicOrPartition)
		equal(c, "state", c.describeTransaction(x.name).State, "Empty")

		equal(c, "added", x.addCodes(topic.name, 2, 0), map[int32]int16{0: 0, 2: 0})
		c.code("again", x.add(topic), nil)
		sameItems(c, "partitions", only(c, c.describeTransaction(x.name).Topics).Partitions, []int32{0, 2})

		c.code("another epoch", x.as(producer{x.id, 1}).add(topic), x.fenced(2))
		c.code("another id", x.as(producer{x.id + 1, 0}).add(topic), kerr.InvalidProducerIDMapping)
		c.code("unknown name", c.uninitialized(firstProtocol).as(x.producer).add(topic), kerr.InvalidProducerIDMapping)
		x.name = ""
		c.code("no name", x.add(topic), kerr.InvalidRequest)
	})
}

func TestBrokersAddAndVerifyPartitionsForSeveralProducers(t *testing.T) {
	type asked = kmsg.AddPartitionsToTxnRequestTransaction
	all(kmsg.AddPartitionsToTxn).since(4).each(t, func(c *client) {
		topic := c.newTopic(2)
		const verify, add = true, false
		entry := func(x *transactor, verifyOnly bool, partitions ...int32) asked {
			return asked{
				TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, VerifyOnly: verifyOnly,
				Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: topic.name, Partitions: partitions}},
			}
		}
		ask := func(transactions ...asked) map[string]int16 {
			response := call[*kmsg.AddPartitionsToTxnResponse](c, &kmsg.AddPartitionsToTxnRequest{Transactions: transactions})
			c.ok("AddPartitionsToTxn", response.ErrorCode)
			codes := map[string]int16{}
			for _, answer := range response.Transactions {
				for _, p := range only(c, answer.Topics).Partitions {
					codes[answer.TransactionalID+show(p.Partition)] = p.ErrorCode
				}
			}
			return codes
		}
		a, b, replaced := c.newTransactor(secondProtocol), c.newTransactor(firstProtocol), c.newTransactor(secondProtocol)
		replaced.successor()
		equal(c, "first request", ask(entry(a, add, 0), entry(b, verify, 0), entry(replaced, add, 0)), map[string]int16{
			a.name + "0": 0, b.name + "0": kerr.TransactionAbortable.Code, replaced.name + "0": kerr.ProducerFenced.Code,
		})
		equal(c, "second request", ask(entry(a, verify, 0, 1), entry(replaced, verify, 0)), map[string]int16{
			a.name + "0": 0, a.name + "1": kerr.TransactionAbortable.Code, replaced.name + "0": kerr.ProducerFenced.Code,
		})
		equal(c, "the verified producer", c.describeTransaction(b.name).State, "Empty")
	})
}

func TestReadCommittedSeesOnlyCommittedTransactions(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			c, one, other := x.client, x.newTopic(1), x.newTopic(1)
			var want []string
			// No transaction waits for the markers of the one before it.
			for i := range 6 {
				value := strconv.Itoa(i)
				x.write(one, value)
				x.write(other, value)
				x.write(one, value)
				c.ok("EndTxn", x.tryEnd(i%3 != 1))
				if i%3 != 1 {
					want = append(want, value)
				}
			}
			x.awaitState("CompleteCommit")
			equal(c, "one topic", slices.Compact(c.visible(one)), want)
			equal(c, "the other", c.visible(other), want)
			equal(c, "offsets used by records and markers", c.end(one, 0), 6*3)
		})
	})
}

func TestPipelinedWritesKeepTheirOrderWhileTheFirstIsConfirmed(t *testing.T) {
	all(kmsg.Produce).since(11).each(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			// The second topic's first write arrives while the reply for the first waits for a sync.
			c, topics := x.client, []topic{x.newTopic(1, "flush.messages=1"), x.newTopic(1)}
			want := []string{"a", "b", "c"}
			for _, topic := range topics {
				if !x.bumps {
					c.ok("add", x.add(topic))
				}
			}
			var frames []byte
			for _, value := range want {
				for _, topic := range topics {
					frames = append(frames, c.frame(x.produceRequest(topic, value))...)
					x.sequences[topic]++
				}
			}
			c.write(frames)
			for i := range len(want) * len(topics) {
				result := c.receiveProduced()
				c.ok("produce", result.ErrorCode)
				equal(c, "offset", result.BaseOffset, int64(i/len(topics)))
			}
			x.finish(commit)
			for _, topic := range topics {
				equal(c, "records", c.visible(topic), want)
			}
		})
	})
}

// It runs alone: Kafka verifies the writes of several producers together, and then answers all of
// them in the terms of one's version.
func TestALateWriteOpensNoTransaction(t *testing.T) {
	all(kmsg.Produce).since(3).run(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			c, topic, untouched := x.client, x.newTopic(1), x.newTopic(1)
			x.write(topic, "a")
			late := *x
			x.finish(abort)
			want := since(c, 11, kerr.TransactionAbortable, kerr.InvalidTxnState)
			if x.bumps {
				want = kerr.InvalidProducerEpoch
			}
			c.code("where the marker is", late.tryWrite(topic, "b"), want)
			c.code("where none is", late.tryWrite(untouched, "b"), want)
			c.code("under another id", x.as(producer{x.id + 1<<40, 0}).tryWrite(topic, "b"), kerr.InvalidProducerIDMapping)
			equal(c, "ends", []int64{c.end(topic, 0), c.end(untouched, 0)}, []int64{2, 0})
		})
	})
}

func TestAProducerCannotWriteBesideItsOpenTransaction(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		x.write(topic, "a")
		c.sequenced(topic, x.producer, 1, -1, kerr.InvalidTxnState)
	})
}

func TestAnOpenTransactionHoldsBackReadCommittedFetches(t *testing.T) {
	type aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction
	all(kmsg.Fetch).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		c.store(topic, 0, valued("before"))
		x.write(topic, "open")
		c.store(topic, 0, valued("after"))
		got := c.fetchCommitted(topic, 0)
		equal(c, "offsets", []int64{got.LastStableOffset, got.HighWatermark}, []int64{1, 3})
		equal(c, "records", c.values(got), []string{"before"})

		reader, request := c.another(), waiting(fetchRequest(topic, partitionOffset{0, 1}), 1)
		request.IsolationLevel = readCommitted
		reader.send(request)
		reader.expectParked()
		x.finish(abort)
		got = only(c, partitionsOf(reader.receiveFetch()))
		equal(c, "aborted, after waiting", got.AbortedTransactions, []aborted{{ProducerID: x.id, FirstOffset: 1}})

		x.write(topic, "next")
		x.finish(commit)
		equal(c, "aborted, past its marker", c.fetchCommitted(topic, 4).AbortedTransactions, []aborted{})
		equal(c, "records", c.visible(topic), []string{"before", "after", "next"})
	})
}

func TestListOffsetsStopsAtAnOpenTransactionForReadCommitted(t *testing.T) {
	all(kmsg.ListOffsets).since(2).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		c.store(topic, 0, valued("a"))
		x.write(topic, "b")
		request := listOffsetsRequest(topic.name, 0, latestOffset)
		request.IsolationLevel = readCommitted
		equal(c, "while open", c.list(request).Offset, 1)
		x.finish(commit)
		equal(c, "once committed", c.list(request).Offset, 3)
	})
}

func TestTheFirstProtocolRepeatsOnlyTheLastOutcome(t *testing.T) {
	all(kmsg.EndTxn).until(4).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(firstProtocol)
		for _, outcome := range []bool{commit, abort} {
			c.code("before any transaction", x.tryEnd(outcome), kerr.InvalidTxnState)
		}
		for _, outcome := range []bool{commit, abort} {
			x.write(topic, show(outcome))
			x.finish(outcome)
			c.code("repeated", x.tryEnd(outcome), nil)
			c.code("reversed", x.tryEnd(!outcome), kerr.InvalidTxnState)
		}
		equal(c, "records", c.visible(topic), []string{show(commit)})
		equal(c, "end", c.end(topic, 0), 4)
		c.code("another epoch", x.as(producer{x.id, 1}).tryEnd(abort), x.fenced(2))
		c.code("another id", x.as(producer{x.id + 1, 0}).tryEnd(abort), kerr.InvalidProducerIDMapping)
		c.code("unknown name", c.uninitialized(firstProtocol).as(x.producer).tryEnd(abort), kerr.InvalidProducerIDMapping)
		x.name = ""
		c.code("no name", x.tryEnd(abort), kerr.InvalidRequest)
	})
}

// commitAfterTimeout is the answer, under the second protocol, to a commit that comes after the
// transaction has timed out. Kafka Streams recovers from being fenced, but Kafka's answer ends its thread.
func commitAfterTimeout() *kerr.Error { return differs(kerr.InvalidTxnState, kerr.ProducerFenced) }

func TestTheSecondProtocolTellsRetriesFromNewRequests(t *testing.T) {
	type answers struct{ abortNow, abortRetry, commitNow, commitRetry *kerr.Error }
	all(kmsg.EndTxn).since(5).each(t, func(c *client) {
		topic := c.newTopic(1)
		for state, want := range map[string]answers{
			"Empty":          {nil, kerr.ProducerFenced, kerr.InvalidTxnState, kerr.ProducerFenced},
			"CompleteAbort":  {nil, nil, kerr.InvalidTxnState, commitAfterTimeout()},
			"CompleteCommit": {nil, kerr.InvalidTxnState, kerr.InvalidTxnState, nil},
		} {
			x := c.newTransactor(secondProtocol)
			if state == "Empty" {
				c.ok("bump", x.init())
			} else {
				x.write(topic, "a")
				x.finish(state == "CompleteCommit")
			}
			equal(c, state+": epoch", x.epoch, 1)
			for outcome, want := range map[bool]*kerr.Error{abort: want.abortRetry, commit: want.commitRetry} {
				retry := x.as(producer{x.id, 0})
				c.code(state+": retry of "+show(outcome), retry.tryEnd(outcome), want)
				if want == nil {
					equal(c, state+": the retry's producer", retry.producer, x.producer)
				}
			}
			c.code(state+": commit", x.tryEnd(commit), want.commitNow)
			c.code(state+": abort", x.tryEnd(abort), want.abortNow)
			equal(c, state+": epoch after the abort", x.epoch, 2)
		}
	})
}

func TestADelayedEndCannotEndTheNextTransactionOfTheSecondProtocol(t *testing.T) {
	latest(kmsg.EndTxn).each(t, func(c *client) {
		topic, x := c.newTopic(1), c.newTransactor(secondProtocol)
		x.write(topic, "first")
		delayed := *x
		x.finish(commit)
		x.write(topic, "second")
		c.code("the delayed commit", delayed.tryEnd(commit), kerr.ProducerFenced)
		x.finish(abort)
		equal(c, "records", c.visible(topic), []string{"first"})
	})
}

func TestATransactionThatTimesOutIsAborted(t *testing.T) {
	latest(kmsg.DescribeTransactions).each(t, func(c *client) {
		for _, protocol := range []transactionProtocol{firstProtocol, secondProtocol} {
			topic, x := c.newTopic(1), c.uninitialized(protocol)
			x.timeout = 1
			c.ok("init", x.init())
			c.ok("add", x.add(topic))
			x.awaitState("CompleteAbort")
			equal(c, "markers", c.end(topic, 0), 1)
			c.code("write", x.tryWrite(topic, "a"), kerr.InvalidProducerEpoch)
			want := kerr.ProducerFenced
			if x.bumps {
				want = commitAfterTimeout()
			}
			c.code("commit", x.tryEnd(commit), want)

			// The producer was slow and not replaced, so it may go on.
			x.timeout = forever
			c.ok("bump", x.init())
			x.write(topic, "b")
			x.finish(commit)
			equal(c, "records", c.visible(topic), []string{"b"})
		}
	})
}

func TestATransactionEndsThoughOneOfItsTopicsIsDeleted(t *testing.T) {
	latest(kmsg.EndTxn).each(t, func(c *client) {
		kept, deleted, x := c.newTopic(1), c.newTopic(1), c.newTransactor(secondProtocol)
		x.write(kept, "a")
		x.write(deleted, "a")
		c.deleteTopic(deleted)
		x.finish(commit)
		equal(c, "records", c.visible(kept), []string{"a"})
	})
}
