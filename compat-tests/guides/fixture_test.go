package guides

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// exitUnhealthy is the status of "ottla cluster health" and "ottla doctor" when they find a problem.
const exitUnhealthy = 7

func inRepository(t *testing.T, path string) string {
	t.Helper()
	root, err := harness.RepositoryRoot()
	drive.Must(t, err)
	return filepath.Join(root, path)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	drive.Must(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	drive.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	drive.Must(t, os.WriteFile(path, []byte(content), 0o700))
}

// lacks returns an error that names the first of parts that is not in text.
func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	drive.Must(t, lacks(text, parts...))
}

// installTools installs what the guides use, and returns a directory with ottla and Kafka's scripts.
func installTools(t *testing.T) string {
	dir := t.TempDir()
	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	drive.Must(t, os.Symlink(binary, filepath.Join(dir, "ottla")))
	drive.Must(t, drive.Pinned("kcat").Err)
	drive.Must(t, drive.Pinned("prometheus").Err)
	kafka := harness.KafkaCommand(t.Context(), harness.Kafka44)
	drive.Must(t, kafka.Err)
	for _, tool := range []string{"cluster", "configs", "leader-election", "metadata-quorum", "reassign-partitions", "transactions"} {
		write(t, filepath.Join(dir, "kafka-"+tool+".sh"), fmt.Sprintf("#!/bin/sh\nexec '%s' %s \"$@\"\n", kafka.Path, tool))
	}
	return dir
}

// prepare returns a cluster of Ottla whose nodes have not started yet.
func (sh *terminal) prepare(options harness.Options) *harness.Cluster {
	options.Product = harness.Ottla
	cluster, err := harness.Prepare(options)
	sh.must(err)
	harness.CloseAfter(sh.t, cluster)
	sh.use(cluster.Node(1))
	return cluster
}

// start starts a cluster with the topic orders, and puts the terminal on node 1. The topic has one
// partition, with a replica on every broker and the record "one".
func (sh *terminal) start(options harness.Options) *harness.Cluster {
	cluster := sh.prepare(options)
	sh.must(cluster.StartAll())
	sh.do("ottla topic create orders")
	sh.produce("one")
	sh.awaitHealthy()
	return cluster
}

// produce writes each value to orders, in a batch of its own.
func (sh *terminal) produce(values ...string) {
	sh.t.Helper()
	for _, value := range values {
		sh.do("ottla produce orders --timeout 2m " + value)
	}
}

func (sh *terminal) awaitHealthy() {
	sh.t.Helper()
	sh.do("ottla cluster health --wait 2m")
}

// wantRecords waits until the cluster is healthy. Then orders must hold exactly the given values.
func (sh *terminal) wantRecords(values ...string) {
	sh.t.Helper()
	sh.awaitHealthy()
	sh.wantValues(values...)
}

func (sh *terminal) wantValues(values ...string) {
	sh.t.Helper()
	if got, want := sh.do("ottla consume orders --timeout 2m"), strings.Join(values, "\n")+"\n"; got != want {
		sh.t.Fatalf("orders holds %q, want %q", got, want)
	}
}

// awaitVoters waits until exactly the given ids, written as in "1 2 3", vote and have no lag.
func (sh *terminal) awaitVoters(ids string) {
	sh.t.Helper()
	drive.Eventually(sh.t, func(context.Context) error { return checkVoters(sh.try("ottla cluster status"), ids) })
}

// checkVoters reads the table of controllers at the end of what "ottla cluster status" prints.
func checkVoters(status, ids string) error {
	var want strings.Builder
	for id := range strings.FieldsSeq(ids) {
		want.WriteString(id + ` +(active|up) +0\n`)
	}
	if !regexp.MustCompile(`LAG\n` + want.String() + `$`).MatchString(status) {
		return fmt.Errorf("want the voters %s without lag:\n%s", ids, status)
	}
	return nil
}

func (sh *terminal) must(errs ...error) {
	sh.t.Helper()
	for _, err := range errs {
		drive.Must(sh.t, err)
	}
}
