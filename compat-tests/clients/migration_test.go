package clients

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	migratingGroup      = "migrating"
	migratingPartitions = 12
)

func TestGroupChangesProtocolUnderLoad(t *testing.T) {
	for _, classic := range []string{"eager", "cooperative"} {
		t.Run(classic, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t)
			writer := f.own.StartWriter(topic, 0, 20*time.Millisecond)
			for seat := range f.seats {
				f.start(seat, classic)
			}
			f.awaitBalanced("classic")

			for seat, style := range []string{"consumer", "regex", "regex", "consumer"} {
				f.restart(seat, style)
				f.awaitBalanced("consumer")
				if seat == 1 {
					t.Log("the coordinator is killed while both protocols are in use")
					f.killCoordinator()
					f.awaitBalanced("consumer")
				}
			}
			// Use another order, so that each library once has the only classic member.
			for _, seat := range []int{1, 0, 3} {
				f.restart(seat, classic)
				f.awaitBalanced("consumer")
			}
			f.restart(2, classic)
			f.awaitBalanced("classic")

			writer.Finish()
			ends := f.own.EndOffsets(topic)
			final := f.await("every record is read", func(l ledger) bool { return maps.Equal(l.next, ends) })
			t.Logf("%d records were each read once, and partitions changed hands %d times",
				f.own.Written(topic), final.handovers)
		})
	}
}

// A fleet is four consumers, in turn of Java and of confluent-kafka.
//
// Each library's host runs the commands "start NAME STYLE" and "stop NAME" from its input. Members
// print "MICROSECONDS NAME EVENT PARTITION OFFSET". They commit when they give up partitions, and
// take half a second over it, in which a partition that was passed on too early would show.
type fleet struct {
	t       *testing.T
	cluster *harness.Cluster
	own     *drive.Client
	hosts   []*drive.Program
	inputs  []io.Writer
	seats   [4]string // the names of the current members
	started int
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{t: t, cluster: harness.Start(t, harness.Options{Nodes: 3, Settings: map[string]string{
		"group.consumer.heartbeat.interval.ms": "500", "group.consumer.min.heartbeat.interval.ms": "500",
		"offsets.topic.num.partitions": "3",
		// Java's consumer cannot commit if the coordinator moves back just as it closes.
		"auto.leader.rebalance.enable": "false",
	}})}
	f.own = drive.Connect(t, f.cluster)
	f.own.CreateTopic(topic, migratingPartitions, nil)
	for _, cmd := range []*exec.Cmd{
		harness.KafkaCommand(t.Context(), harness.Kafka44, "drivers/Members.java"),
		drive.Pinned("python", "drivers/members.py"),
	} {
		cmd.Args = append(cmd.Args, f.cluster.Bootstrap(), topic, migratingGroup)
		input, err := cmd.StdinPipe()
		drive.Must(t, err)
		f.hosts, f.inputs = append(f.hosts, drive.Start(t, cmd)), append(f.inputs, input)
	}
	return f
}

func (f *fleet) command(seat int, words ...any) {
	_, err := fmt.Fprintln(f.inputs[seat%len(f.inputs)], words...)
	drive.Must(f.t, err)
}

func (f *fleet) start(seat int, style string) {
	f.started++
	f.seats[seat] = fmt.Sprintf("%s-%s-%d", []string{"java", "confluent"}[seat%2], style, f.started)
	f.command(seat, "start", f.seats[seat], style)
}

func (f *fleet) restart(seat int, style string) {
	f.t.Logf("%s restarts as %s", f.seats[seat], style)
	f.command(seat, "stop", f.seats[seat])
	f.start(seat, style)
}

func (f *fleet) killCoordinator() {
	found := f.own.Admin.FindGroupCoordinators(drive.Context(f.t), migratingGroup)[migratingGroup]
	drive.Must(f.t, found.Err)
	node := f.cluster.Node(found.NodeID)
	drive.Must(f.t, node.Kill())
	drive.Must(f.t, node.Start())
	f.own.AwaitInSync()
}

// awaitBalanced waits until the current members share the partitions evenly and read all of them,
// in a stable group of the given type.
func (f *fleet) awaitBalanced(groupType string) {
	f.t.Helper()
	ends := f.own.EndOffsets(topic)
	f.await("the members share the partitions", func(l ledger) bool {
		shares := map[string]int{}
		for partition, owner := range l.owners {
			if l.next[partition] > ends[partition] {
				shares[owner]++
			}
		}
		return !slices.ContainsFunc(f.seats[:], func(name string) bool {
			return shares[name] != migratingPartitions/len(f.seats)
		})
	})
	drive.Eventually(f.t, func(ctx context.Context) error {
		listed, err := f.own.Admin.ListGroupsByType(ctx, []string{groupType}, "Stable")
		if _, ok := listed[migratingGroup]; !ok {
			return errors.Join(err, fmt.Errorf("there is no stable group of type %s", groupType))
		}
		return nil
	})
}

// await keeps waiting after a violation, because a report may only be late. A real violation stays in
// the history, and fails the test when the wait times out.
func (f *fleet) await(what string, holds func(ledger) bool) (l ledger) {
	f.t.Helper()
	drive.Eventually(f.t, func(context.Context) (err error) {
		time.Sleep(200 * time.Millisecond) // reading the whole history takes a while
		l, err = f.ledger()
		if err == nil && !holds(l) {
			return fmt.Errorf("gave up waiting until %s: %+v", what, l)
		}
		return err
	})
	return l
}

// A ledger is the outcome of the members' reports.
type ledger struct {
	owners    map[int32]string
	next      map[int32]int64 // the offset to be read next
	handovers int
}

type event struct {
	micros       int64
	member, kind string
	partition    int32
	offset       int64
}

// ledger fails if a partition has had two owners, or a record was skipped or repeated.
func (f *fleet) ledger() (ledger, error) {
	f.t.Helper()
	l := ledger{owners: map[int32]string{}, next: map[int32]int64{}}
	for _, e := range f.events() {
		switch owner := l.owners[e.partition]; {
		case e.kind == "closed":
		case e.kind == "assigned" && owner == "":
			l.owners[e.partition] = e.member
			l.handovers++
		case e.kind == "revoked" && owner == e.member:
			delete(l.owners, e.partition)
		case e.kind == "read" && owner == e.member && e.offset == l.next[e.partition]:
			l.next[e.partition]++
		default:
			return l, fmt.Errorf("%+v, while %q owned the partition at offset %d", e, owner, l.next[e.partition])
		}
	}
	return l, nil
}

// events returns the reports in the order in which they were made. It leaves out the latest, since
// an earlier one from the other host may still be on its way.
func (f *fleet) events() (events []event) {
	f.t.Helper()
	horizon := time.Now().Add(-500 * time.Millisecond).UnixMicro()
	for _, host := range f.hosts {
		host.MustBeRunning()
		for line := range strings.Lines(host.Stdout()) {
			var e event
			_, err := fmt.Sscan(line, &e.micros, &e.member, &e.kind, &e.partition, &e.offset)
			if err == nil && strings.HasSuffix(line, "\n") && e.micros < horizon {
				events = append(events, e)
			}
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.micros, b.micros) })
	return events
}
