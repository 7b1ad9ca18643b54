package upgrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	archivedRecords     = 120
	archivedRecordBytes = 100_000
	// At copyRate bytes a second, copying an archive takes minutes.
	copyRate = 50_000
)

// An archive is a compacted topic of one partition. Compacted records cannot be patched in place,
// so a replica that loses some is put aside and copied afresh.
type archive struct {
	*fixture
	topic string
	node  *harness.Node // the preferred leader, whose replica is damaged
}

func archivedValue(key int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%09d ", key), archivedRecordBytes/10)
}

// newArchive returns once the preferred leader has compacted the topic's first segment.
func (f *fixture) newArchive(topic string) *archive {
	f.t.Helper()
	a := &archive{fixture: f, topic: topic}
	f.own.CreateTopic(topic, 1, map[string]string{
		"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.bytes": "1048576",
		"follower.replication.throttled.replicas": "*",
	})
	p, err := a.partition(drive.Context(f.t))
	f.must(err)
	a.node = f.Node(p.Replicas[0])
	superseded := []byte("a value that compaction removes")
	f.own.Produce(&kgo.Record{Topic: topic, Key: []byte("0"), Value: superseded})
	for key := range archivedRecords {
		f.own.Produce(&kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(key)), Value: archivedValue(key)})
	}
	drive.Eventually(f.t, func(context.Context) error {
		segment, err := os.ReadFile(a.firstSegment())
		if len(segment) == 0 || bytes.Contains(segment, superseded) {
			return errors.Join(errors.New("the first segment is not compacted"), err)
		}
		return nil
	})
	return a
}

func (a *archive) dir() string          { return filepath.Join(a.node.DataDir(), a.topic+"-0") }
func (a *archive) firstSegment() string { return filepath.Join(a.dir(), "00000000000000000000.log") }

func (a *archive) partition(ctx context.Context) (kadm.PartitionDetail, error) {
	topics, err := a.own.Admin.ListTopics(ctx, a.topic)
	return topics[a.topic].Partitions[0], errors.Join(err, topics.Error())
}

// damagedCopies lists the logs that the node has put aside.
func (a *archive) damagedCopies() []string {
	paths, err := filepath.Glob(filepath.Join(a.node.DataDir(), "*-damaged"))
	a.must(err)
	return paths
}

func (a *archive) throttle(change kadm.AlterConfig) {
	a.t.Helper()
	change.Name = "follower.replication.throttled.rate"
	altered, err := a.own.Admin.AlterBrokerConfigs(drive.Context(a.t), []kadm.AlterConfig{change})
	a.must(err)
	a.must(altered[0].Err)
}

// beginRepair cuts a segment short behind the node's back, and returns while the node copies the log.
func (a *archive) beginRepair() {
	a.t.Helper()
	a.throttle(kadm.AlterConfig{Value: new(strconv.Itoa(copyRate))})
	a.must(a.node.Stop())
	a.must(os.Truncate(a.firstSegment(), archivedRecordBytes/2))
	a.must(a.node.Start())
	a.awaitPartialCopy()
}

// awaitPartialCopy waits until the node has a part of the log, keeps the damaged one, and does not
// count as in sync.
func (a *archive) awaitPartialCopy() {
	a.t.Helper()
	drive.Eventually(a.t, func(ctx context.Context) error {
		segments, err := filepath.Glob(filepath.Join(a.dir(), "*.log"))
		a.must(err)
		var size int64
		for _, path := range segments {
			if info, err := os.Stat(path); err == nil { // or else compaction has just replaced it
				size += info.Size()
			}
		}
		p, err := a.partition(ctx)
		partial := 0 < size && size < archivedRecords*archivedRecordBytes
		if !partial || len(a.damagedCopies()) != 1 || slices.Contains(p.ISR, a.node.ID()) {
			return fmt.Errorf("node %d is not in the middle of a copy: it has %d bytes beside %q, and the ISR is %v",
				a.node.ID(), size, a.damagedCopies(), p.ISR)
		}
		return err
	})
}

// finishRepair lets the copy end, and then reads the topic from it.
func (a *archive) finishRepair() {
	a.t.Helper()
	a.throttle(kadm.AlterConfig{Op: kadm.DeleteConfig})
	drive.Eventually(a.t, func(ctx context.Context) error {
		_, _ = a.own.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{a.topic: {0: {}}})
		p, err := a.partition(ctx)
		if p.Leader != a.node.ID() || len(a.damagedCopies()) > 0 {
			return fmt.Errorf("node %d leads, and node %d keeps %q", p.Leader, a.node.ID(), a.damagedCopies())
		}
		return err
	})
	a.check()
}

func (a *archive) check() {
	a.t.Helper()
	key := 0
	a.own.Scan(a.topic, func(r *kgo.Record) {
		if r.Offset == 0 {
			return // another replica may lead, and not have compacted it away
		}
		if r.Offset != int64(key+1) || !bytes.Equal(r.Value, archivedValue(key)) {
			a.t.Fatalf("%s has %.20q at offset %d, where record %d belongs", a.topic, r.Value, r.Offset, key)
		}
		key++
	})
	if key != archivedRecords {
		a.t.Errorf("%s has %d of its %d records", a.topic, key, archivedRecords)
	}
}
