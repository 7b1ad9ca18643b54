package broker_test

import (
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMetricsShowATransactionHoldingReadersBackAndItsOutcome(t *testing.T) {
	b := start(t, options(t, nil))
	createTopic(t, connect(t, b.Addr()), "t", nil)
	manual := string(must(os.ReadFile("../docs/reference/metrics.md")))
	want := func(name, rest string) {
		t.Helper()
		if _, page := get(t, b.MetricsAddr(), "/metrics"); !strings.Contains(page, name+rest+"\n") {
			t.Errorf("the metrics lack %s%s", name, rest)
		}
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}
	producer := connect(t, b.Addr(), kgo.TransactionalID("id"))
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		if err := producer.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		produce(t, producer, "t", "a", "b")
		want("kafka_cluster_partition_laststableoffsetlag", `{partition="0",topic="t"} 2`)
		if err := producer.EndTransaction(within(t), outcome); err != nil {
			t.Fatal(err)
		}
	}
	want("ottla_transactions_total", `{outcome="committed"} 2`)
	want("ottla_transactions_total", `{outcome="aborted"} 1`)
	want("kafka_server_replicamanager_partitionswithlatetransactionscount", " 0")
}
