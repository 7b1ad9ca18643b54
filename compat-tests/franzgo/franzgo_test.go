// Package franzgo runs franz-go's own tests of its client, from the module cache, against a broker.
package franzgo

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// required lists the tests that talk to a broker and must pass. They are named because a test
// skips itself when the broker lacks an API, and a skip would pass for success.
var required = []string{
	"Test848RegexBrokerResolves",
	"TestAddRemovePartitions",
	"TestClient_Produce",
	"TestClient_ProduceLargeMessages",
	"TestConsumeMaxDecompressBatchBytes",
	"TestConsumeRegex",
	"TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many",
	"TestDirectPartitionPurge",
	"TestGroupETL/cooperative-sticky",
	"TestGroupETL/cooperative-sticky/static",
	"TestGroupETL/range",
	"TestGroupETL/range/848",
	"TestGroupETL/sticky/848",
	"TestGroupETL/sticky/848/static",
	"TestGroupSimple/848",
	"TestGroupSimple/classic",
	"TestHookPollStart",
	"TestIssue325",
	"TestIssue337",
	"TestIssue434",
	"TestIssue523",
	"TestIssue648",
	"TestIssue769",
	"TestIssue810",
	"TestIssue831",
	"TestIssue865",
	"TestIssue1034",
	"TestIssueFetchLargerThanBrokerMaxReadBytes",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",
	"TestPauseIssue489",
	"TestPauseIssueOct2023",
	"TestPing",
	"TestPooling",
	"TestTxnEtl/cooperative-sticky",
	"TestTxnEtl/cooperative-sticky/static",
	"TestTxnEtl/range",
	"TestTxnEtl/range/848",
	"TestTxnEtl/sticky/848",
	"TestTxnEtl/sticky/848/static",
	"TestUnknownGroupOffsetFetchPinned",
}

// allowedSkips matches the only reasons for which any other test may skip itself.
var allowedSkips = regexp.MustCompile(`share groups|skipping SCRAM|skipping OAUTHBEARER|still takes produce v2`)

// testLine matches what a test itself says, which its clients' logs would push out of sight.
var testLine = regexp.MustCompile(`(?m)^\s+\w+_test\.go:\d+: .*`)

func TestSuiteOnOneBroker(t *testing.T)    { testSuite(t, 1) }
func TestSuiteOnThreeBrokers(t *testing.T) { testSuite(t, 3) }

func testSuite(t *testing.T, brokers int) {
	cluster := harness.Start(t, harness.Options{Nodes: brokers})
	cmd := exec.Command("go", "test", "-json", "-count=1", "-timeout=10m", "-parallel=8")
	// With -trimpath, each copy finds the last one's build in the cache.
	cmd.Args = append(cmd.Args, "-trimpath", fixRaces(t), module+"/pkg/kgo")
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+cluster.Bootstrap(),
		fmt.Sprint("KGO_TEST_RF=", brokers), "KGO_TEST_RECORDS=50000")
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	suite, err := harness.Spawn(cmd)
	drive.Must(t, err)
	suiteErr := suite.Wait()

	results := parse(t, stdout.String())
	counts := map[string]int{}
	for name, r := range results {
		counts[r.outcome]++
		if r.outcome == "fail" || r.outcome == "skip" && !allowedSkips.MatchString(r.output.String()) {
			said := strings.Join(testLine.FindAllString(r.output.String(), 20), "\n")
			t.Errorf("%s ended as %q:\n%s\n%s", name, r.outcome, said, drive.Tail(r.output.String()))
		}
	}
	for _, name := range required {
		if r := results[name]; r == nil {
			t.Errorf("%s did not run", name)
		} else if r.outcome != "pass" && r.outcome != "fail" {
			t.Errorf("%s ended as %q:\n%s", name, r.outcome, drive.Tail(r.output.String()))
		}
	}
	if suiteErr != nil {
		t.Errorf("go test: %v\n%s", suiteErr, drive.Tail(stderr.String()))
	}
	t.Logf("franz-go's tests and subtests by outcome: %v", counts)
}

type result struct {
	outcome string // pass, fail, skip or unfinished
	output  strings.Builder
}

// parse reads the events of go test -json. The whole package's result is named "the package".
func parse(t *testing.T, events string) map[string]*result {
	results := map[string]*result{}
	for decoder := json.NewDecoder(strings.NewReader(events)); decoder.More(); {
		event := struct{ Action, Test, Output string }{Test: "the package"}
		drive.Must(t, decoder.Decode(&event))
		if results[event.Test] == nil {
			results[event.Test] = &result{outcome: "unfinished"}
		}
		r := results[event.Test]
		r.output.WriteString(event.Output)
		if event.Action == "pass" || event.Action == "fail" || event.Action == "skip" {
			r.outcome = event.Action
		}
	}
	return results
}
