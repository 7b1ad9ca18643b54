package guides

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const firstSegment = "00000000000000000000.log"

// damage changes the bytes of one record's value in a segment.
func (sh *terminal) damage(segment, value string) {
	content := read(sh.t, segment)
	wantAll(sh.t, content, value)
	write(sh.t, segment, strings.Replace(content, value, strings.ToUpper(value), 1))
}

// stopDamaged stops a broker that must exit with 1, because one of its logs is offline.
func (sh *terminal) stopDamaged(n *harness.Node) {
	sh.t.Helper()
	if err := n.Stop(); err == nil || !strings.Contains(err.Error(), "exit status 1") {
		sh.t.Fatalf("the stop of a broker with a damaged log gave %v", err)
	}
}

func findAWrongAddress(sh *terminal) {
	wrong := drive.FreeAddr(sh.t)
	cluster := sh.prepare(harness.Options{Settings: map[string]string{"advertised.listeners": "PLAINTEXT://" + wrong}})
	sh.must(cluster.StartAll())
	sh.runFailing("ottla doctor", exitUnhealthy, "advertised.listeners", wrong)
}

func explainARebalance(sh *terminal) {
	sh.start(harness.Options{})
	sh.do("ottla consume orders --group billing --count 1")
	sh.run("ottla group describe", "a member joined", "a member left")
}

// The disk is not full here. The overload suite runs deletions on one that is.
func freeSpace(sh *terminal) {
	sh.start(harness.Options{})
	sh.do("ottla topic create old-orders && ottla produce old-orders erase-me && ottla topic delete old-orders")
	sh.run("ottla topic purge")
	sh.await("grep -rq --include='*.log' erase-me data; echo status $?", "status 1")
	sh.do("ottla topic describe orders", "retention.ms", "3600000")
}

func undeleteATopic(sh *terminal) {
	sh.start(harness.Options{})
	sh.do("ottla topic delete orders")
	sh.run("ottla topic undelete", "KEPT UNTIL", "Undeleted topic orders")
	sh.wantRecords("one")
}

// twoBrokers have a controller of their own, so that the quorum outlives both.
func twoBrokers() harness.Options { return harness.Options{Nodes: 2, Controllers: 1} }

// loseTheLeader leaves node 1 stopped and out of sync, and node 2 stopped with the record "lost".
func loseTheLeader(sh *terminal, cluster *harness.Cluster) {
	sh.must(cluster.Node(1).Stop())
	sh.use(cluster.Node(2))
	sh.produce("lost")
	sh.must(cluster.Node(2).Stop())
	sh.use(cluster.Node(1))
}

func electAReplicaThatIsBehind(sh *terminal) {
	cluster := sh.start(twoBrokers())
	loseTheLeader(sh, cluster)
	sh.must(cluster.Node(1).Start())
	sh.runFailing("ottla cluster health", exitUnhealthy, "broker_down", "no_leader")
	sh.run("kafka-leader-election.sh", "Successfully completed")
	sh.must(cluster.Node(2).Start())
	sh.wantRecords("one")
}

func acceptAMissingLog(sh *terminal) {
	n := sh.start(harness.Options{}).Node(1)
	sh.must(n.Stop())
	sh.do("rm -r data/orders-0")
	sh.must(n.Start())
	sh.await("ottla cluster health", "log_missing")
	sh.run("accept-loss --dry-run", "orders-0", "would get a leader")
	sh.runFailing("ottla cluster health", exitUnhealthy, "log_missing")
	sh.run("accept-loss orders", "has a leader again")
	sh.produce("anew")
	sh.wantRecords("anew")
}

func repairTheOnlyCopy(sh *terminal) {
	n := sh.start(harness.Options{}).Node(1)
	sh.produce("damaged", "three")
	sh.must(n.Stop())
	sh.damage(filepath.Join(n.DataDir(), "orders-0", firstSegment), "damaged")
	sh.must(n.Start())
	sh.await("ottla consume orders --timeout 1s; ottla cluster health", "no_leader")
	sh.stopDamaged(n)
	sh.runFailing("ottla log verify", 1, "orders-0: DAMAGED", "offsets 1 to 1")
	sh.run("ottla log repair data/orders-0 --apply")
	sh.must(n.Start())
	sh.wantRecords("one", "three")
}

// chooseBetweenTwoLogs gives node 1 the files of a repair whose leader was lost: an older log with
// "one", a damaged record and "three", and a partial copy that has only the first two records.
func chooseBetweenTwoLogs(sh *terminal, choice string, want ...string) {
	cluster := sh.start(twoBrokers())
	n := cluster.Node(1)
	sh.produce("damaged")
	sh.must(n.Stop())
	sh.do("cp -a data/orders-0 copy && touch copy/ottla.partial")
	sh.must(n.Start())
	sh.awaitHealthy()
	sh.produce("three")
	id := regexp.MustCompile(`ID: +(\S+)`).FindStringSubmatch(sh.do("ottla topic describe orders"))[1]
	loseTheLeader(sh, cluster)
	sh.damage(filepath.Join(n.DataDir(), "orders-0", firstSegment), "damaged")

	// The scrub finds the damage, and records it in the log's checkpoint.
	n.Configure(map[string]string{"ottla.log.scrub.interval.ms": "10"})
	sh.must(n.Start())
	sh.await("cat output.log", "a replica is offline")
	sh.stopDamaged(n)
	n.Configure(map[string]string{"ottla.log.scrub.interval.ms": ""})

	sh.do("mv data/orders-0 data/" + id + ".0.RANDOM-damaged && mv copy data/orders-0")
	sh.must(n.Start())
	sh.await("cat output.log", "partial copy that will not be elected")

	sh.must(n.Stop())
	sh.run("mkdir saved")
	sh.run(choice)
	sh.must(n.Start())
	sh.run("kafka-leader-election.sh", "Successfully completed")
	sh.wantValues(want...)
}

func electTheOlderLog(sh *terminal) { chooseBetweenTwoLogs(sh, "cp -a saved/older", "one", "three") }

func electThePartialCopy(sh *terminal) {
	chooseBetweenTwoLogs(sh, "cp -a saved/partial", "one", "damaged")
}

func readAStrayDirectory(sh *terminal) {
	n := sh.start(harness.Options{}).Node(1)
	sh.produce("precious")
	sh.must(n.Stop())
	sh.do("cp -a data/orders-0 backup")
	sh.must(n.Start())
	sh.do("ottla topic delete orders && ottla topic purge orders")
	sh.await("grep -rq --include='*.log' precious data; echo status $?", "status 1")
	sh.must(n.Stop())
	sh.do("mv backup data/orders-0")
	sh.must(n.Start())
	sh.await("ottla cluster health", "stray_directory")
	sh.run("ottla log dump", "precious")
	sh.do("mv data/*-stray .")
	sh.awaitHealthy()
}

// recoverQuorum follows "The quorum is lost" from step 2, on stopped survivors.
func recoverQuorum(sh *terminal, cluster *harness.Cluster, survivors ...*harness.Node) {
	var chosen *harness.Node
	var highest []int
	for _, n := range survivors {
		sh.use(n)
		report := sh.run("ottla recover-quorum server.properties", "Nothing was changed")
		progress := []int{sh.number(report, "Term:"), sh.number(report, "Index:")}
		if slices.Compare(progress, highest) > 0 {
			chosen, highest = n, progress
		}
	}
	for _, n := range survivors {
		sh.use(n)
		if n == chosen {
			sh.run("server.properties --apply", "is now the only voter")
		} else {
			sh.run("quorum.old")
		}
	}
	sh.must(chosen.Spawn(), cluster.StartAll(), chosen.AwaitReady())
	sh.awaitVoters("1 2 3")
}

// number returns the number that follows a label in a report.
func (sh *terminal) number(report, label string) (n int) {
	_, rest, _ := strings.Cut(report, label)
	_, err := fmt.Sscan(rest, &n)
	sh.must(err)
	return n
}

func recoverALostQuorum(sh *terminal) {
	cluster := sh.start(harness.Options{Nodes: 3})
	sh.must(cluster.KillAll(), cluster.Node(1).Wipe(), cluster.Node(2).Wipe())
	recoverQuorum(sh, cluster, cluster.Node(3))
	sh.wantRecords("one")
}

func backUp(sh *terminal, n *harness.Node) {
	sh.use(n)
	sh.must(n.Stop())
	sh.run("tar -czf")
	sh.must(n.Start())
	sh.awaitHealthy()
}

func restoreOneNode(sh *terminal) {
	n := sh.start(harness.Options{Nodes: 3}).Node(1)
	backUp(sh, n)
	sh.produce("two")
	sh.must(n.Stop())
	sh.run("data.old")
	sh.do("[ -d data/orders-0 ] && [ ! -e data/quorum ] && echo restored", "restored")
	sh.must(n.Start())
	sh.wantRecords("one", "two")
	sh.awaitVoters("1 2 3")
}

func restoreTheCluster(sh *terminal) {
	cluster := sh.start(harness.Options{Nodes: 3})
	for _, n := range cluster.Nodes() {
		backUp(sh, n)
		sh.produce(fmt.Sprint("after-backup-", n.ID()))
	}
	sh.must(cluster.KillAll())
	for _, n := range cluster.Nodes() {
		sh.use(n)
		sh.run("data.lost")
	}
	recoverQuorum(sh, cluster, cluster.Nodes()...)
	sh.wantRecords("one", "after-backup-1", "after-backup-2")
}

func abortTransactions(sh *terminal) {
	cluster := sh.start(harness.Options{})
	sh.do("seq 1041 | ottla produce orders") // so that the first transaction begins at the guide's offset
	for _, id := range []string{"unlisted", "billing-1"} {
		producer := drive.Franz(sh.t, cluster, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
		sh.must(producer.BeginTransaction(),
			producer.ProduceSync(drive.Context(sh.t), &kgo.Record{Topic: "orders", Value: []byte(id)}).FirstErr())
	}
	sh.produce("behind-both")

	sh.run("describe-producers", "1042", "billing-1")
	sh.run("forceTerminateTransaction")
	sh.run("txn abort")
	sh.await("ottla consume orders --from 1041", "1041\nbehind-both\n")
}

func fetchProfiles(sh *terminal) {
	sh.start(harness.Options{Settings: map[string]string{"ottla.metrics.profiling": "true"}})
	sh.run("cpu.pprof")
	sh.do("gzip -dc <cpu.pprof | grep -ac nanoseconds && gzip -dc <heap.pprof | grep -ac inuse_space && echo both", "both")
}
