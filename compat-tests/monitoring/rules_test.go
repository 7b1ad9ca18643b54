package monitoring

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// A trouble is a metric with a healthy value and one that must raise an alert.
type trouble struct{ alert, metric, healthy, bad string }

var troubles = []trouble{
	{"OttlaNodeDown", "up", "1", "0"},
	{"OttlaBrokerFenced", "kafka_controller_kafkacontroller_fencedbrokercount", "0", "1"},
	{"OttlaNoController", "kafka_controller_kafkacontroller_activecontrollercount", "1", "0"},
	{"OttlaPartitionsOffline", "kafka_controller_kafkacontroller_offlinepartitionscount", "0", "1"},
	{"OttlaPartitionsUnderMinISR", "kafka_server_replicamanager_underminisrpartitioncount", "0", "1"},
	{"OttlaPartitionsUnderReplicated", "kafka_server_replicamanager_underreplicatedpartitions", "0", "1"},
	{"OttlaUncleanElection", "kafka_controller_controllerstats_uncleanleaderelections_total", "1", "2+1"},
	{"OttlaStorageFailed", "kafka_log_logmanager_offlinelogdirectorycount", "0", "1"},
	{"OttlaStorageFailed", "kafka_server_replicamanager_offlinereplicacount", "0", "1"},
	{"OttlaStrayDirectories", "ottla_log_stray_directories", "0", "1"},
	{"OttlaLogMissing", "ottla_log_missing_replicas", "0", "1"},
	{"OttlaDiskStalled", "ottla_log_directory_stalled", "0", "1"},
	{"OttlaDiskStalled", "ottla_metadata_directory_stalled", "0", "1"},
	{"OttlaDiskSlow", "ottla_log_journal_sync_seconds_total", "0+0.1", "3+20"},
	{"OttlaDiskSlow", "ottla_log_journal_syncs_total", "0+100", "2001+0.1"},
	{"OttlaMetadataStale", "ottla_metadata_stale", "0", "1"},
	{"OttlaDiskFilling", "ottla_log_directory_free_bytes", "20", "10"},
	{"OttlaDiskFilling", "ottla_log_directory_size_bytes", "100", "200"},
	{"OttlaDiskFull", "ottla_log_full_directories", "0", "1"},
	{"OttlaCompactionFailing", "ottla_log_uncleanable_replicas", "0", "1"},
	{"OttlaTransactionHanging", "kafka_server_replicamanager_partitionswithlatetransactionscount", "0", "1"},
	{"OttlaRequestMemoryShort", "ottla_request_memory_waiting", "0", "1"},
	{"OttlaConsumerLagging", "kafka_consumergroup_lag_seconds", "299", "301"},
	{"OttlaConsumerPastEnd", "ottla_group_offsets_past_end", "0", "1"},
	{"OttlaMetricsPartial", "ottla_scrape_partial", "0", "1"},
}

// The rules run as shipped, on promtool's clock: twenty healthy minutes, then twenty with one trouble.
func TestEachTroubleRaisesItsAlertAndNoOther(t *testing.T) {
	t.Parallel()
	rules := shipped(t, "alerts.yml")
	drive.Run(t, drive.Pinned("promtool", "check", "config", shipped(t, "prometheus.yml")))
	drive.Run(t, drive.Pinned("promtool", "check", "rules", rules))

	var script strings.Builder
	fmt.Fprintf(&script, "rule_files: [%q]\ntests:\n", rules)
	for _, tested := range troubles {
		script.WriteString("- interval: 1m\n  input_series:\n")
		for _, other := range troubles {
			values := other.healthy + "x41"
			if other == tested {
				values = other.healthy + "x20 " + other.bad + "x20"
			}
			fmt.Fprintf(&script, "  - {series: '%s{job=\"ottla\"}', values: %s}\n", other.metric, values)
		}
		fmt.Fprintf(&script, `  promql_expr_test:
  - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - expr: count by (alertname, alertstate) (ALERTS)
    eval_time: 40m
    exp_samples: [{labels: '{alertname="%s", alertstate="firing"}', value: 1}]
`, tested.alert)
	}
	drive.Run(t, drive.Pinned("promtool", "test", "rules", write(t, script.String())))

	manual := read(t, shipped(t, "../guides/monitoring.md"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, rules), -1) {
		if !strings.Contains(script.String(), `"`+alert[1]+`"`) || !strings.Contains(manual, "`"+alert[1]+"`") {
			t.Errorf("%s needs a trouble here, and advice in docs/guides/monitoring.md", alert[1])
		}
	}
}
