package metrics

import (
	"strconv"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/coordinator"
)

// lateMargin is how far past the longest timeout an open transaction counts as late, as in Kafka.
const lateMargin = 5 * time.Minute

// Transactions are a broker's figures on transactions.
type Transactions struct {
	MaxTimeout time.Duration // transaction.max.timeout.ms
	Decisions  *coordinator.TransactionCounters
	Markers    *transaction.MarkerSender
	Verifier   *transaction.Verifier
}

func (s *scrape) transactions(t Transactions, replicas *replica.Manager) {
	decided := s.counter("ottla_transactions_total", "Transactions decided by this coordinator.", "outcome")
	decided(t.Decisions.Committed.Load(), "committed")
	decided(t.Decisions.Aborted.Load(), "aborted")
	s.counter("ottla_transactions_timed_out_total", "Those aborted for their timeout.")(t.Decisions.TimedOut.Load())
	s.gauge("ottla_transactions_completing", "Decided transactions that lack some markers.")(t.Markers.Completing())
	s.counter("ottla_transaction_marker_retries_total", "Markers that had to be sent again.")(t.Markers.Retries())
	s.counter("ottla_transaction_unconfirmed_writes_total", "Writes that no coordinator confirmed.")(t.Verifier.Failures())

	lag := s.gauge("kafka_cluster_partition_laststableoffsetlag",
		"Offsets of a partition led here that an open transaction holds back.", "topic", "partition")
	var late int64
	var idlest time.Duration
	for p := range replicas.Visible() {
		status := p.Status()
		if !status.Leading || status.Offline || status.LastStable == status.HighWatermark {
			continue
		}
		lag(status.HighWatermark-status.LastStable, p.ID().Topic, strconv.Itoa(int(p.ID().Partition)))
		if written, open := p.Log().OldestTransaction(); open {
			idlest = max(idlest, time.Since(written))
			late += count(time.Since(written) > t.MaxTimeout+lateMargin)
		}
	}
	s.gauge("ottla_transaction_blocking_idle_seconds",
		"The longest that a transaction which holds readers back has not written.")(int64(idlest.Seconds()))
	s.gauge("kafka_server_replicamanager_partitionswithlatetransactionscount",
		"Partitions led here with a transaction that should have timed out.")(late)
}
