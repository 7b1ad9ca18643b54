package replica_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// followCompacted has the replica follow broker 2 in a compacted topic, from outside the ISR.
func (f *fixture) followCompacted() {
	f.configure(map[string]string{"cleanup.policy": "compact"})
	f.Change(func(p *metadata.Partition) { p.Leader, p.LeaderEpoch, p.ISR = 2, 1, []int32{2, 3} })
}

// stableReply is reply from a leader that has no transaction open.
func stableReply(offset, highWatermark int64) *kmsg.FetchResponseTopicPartition {
	r := reply(offset, 1, highWatermark)
	r.LastStableOffset = highWatermark
	return r
}

func TestACompactedLogThatNobodyWaitedForIsCopiedAfresh(t *testing.T) {
	restart := func(f *fixture) {
		f.Close()
		image, options := f.Image(), f.restartOptions()
		f.Manager, f.Cache = replica.New(options), options.Metadata
		f.Apply(image)
		f.wantErr(f.AwaitStarted(f.t.Context()), nil)
		f.p = f.Replica(0)
	}
	add := func(f *fixture) { f.Change(func(p *metadata.Partition) { p.Adding = []int32{1} }) }
	for name, c := range map[string]struct {
		meanwhile              func(*fixture)
		removed, highWatermark int64
		kept                   bool
	}{
		"it was moved away and back while its broker was down": {highWatermark: 9, meanwhile: func(f *fixture) {
			f.Change(func(p *metadata.Partition) { p.Leader, p.LeaderEpoch, p.Adding = metadata.NoLeader, 2, []int32{1} })
			restart(f)
			if end := f.p.Status().End; end != 2 {
				f.t.Errorf("without a leader the log ends at %d", end)
			}
			f.Elect(2)
		}},
		"or got no metadata": {highWatermark: 9, meanwhile: func(f *fixture) {
			f.Change(func(p *metadata.Partition) { p.Epoch, p.LeaderEpoch, p.Adding = p.Epoch+1, 2, []int32{1} })
		}},
		"it was restored from a backup": {highWatermark: 9, removed: 3, meanwhile: restart},
		"it was only away":              {highWatermark: 9, removed: 2, meanwhile: restart, kept: true},
		"its copy goes on under a new leader": {highWatermark: 9, removed: 3, kept: true, meanwhile: func(f *fixture) {
			add(f)
			f.Elect(2)
		}},
		"the leader may count on it": {highWatermark: 2, kept: true, meanwhile: func(f *fixture) { add(f); restart(f) }},
		"its topic is not compacted": {highWatermark: 9, kept: true, meanwhile: func(f *fixture) {
			f.configure(nil)
			add(f)
			restart(f)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, nil, func(f *fixture) {
				f.Append(0)
				f.followCompacted()
				f.wantErr(f.p.Replicate(f.fetchState(), stableReply(1, 2)), nil)
				c.meanwhile(f)
				answer := stableReply(5, c.highWatermark)
				if c.removed > 0 {
					protocol.SetOffsetTag(&answer.UnknownTags, protocol.RemovedTag, c.removed)
				}
				f.wantErr(f.p.Replicate(f.fetchState(), answer), nil)
				if !c.kept {
					f.wantFetchState(0, -1)
					f.wantErr(f.p.Replicate(f.fetchState(), answer), nil)
				}
				f.wantFetchState(6, 1)
				if removed := f.p.Log().RemovedOffset(); removed != c.removed {
					t.Errorf("it would tell its own followers of removals below %d", removed)
				}
			})
		})
	}
}

// copyTransaction has the replica copy an open transaction's record at offset 0.
func (f *fixture) copyTransaction(highWatermark int64) {
	builder := record.Builder{Producer: &record.Producer{ID: 7, Transactional: true}}
	builder.Add(1, []byte("key"), nil)
	b := builder.Build()
	b.SetLeaderEpoch(1)
	answer := stableReply(0, highWatermark)
	answer.RecordBatches = b
	f.wantErr(f.p.Replicate(f.fetchState(), answer), nil)
}

func TestACopyWhoseNewLeaderHasRemovedAMarkerIsReplaced(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.followCompacted()
		f.copyTransaction(9)
		f.Elect(2)
		f.wantErr(f.p.Replicate(f.fetchState(), stableReply(5, 9)), nil) // the marker may yet come
		f.wantErr(f.p.Replicate(f.fetchState(), stableReply(8, 9)), log.ErrOffline)
		f.wantResignations("[true]")
		f.resignTo(2)
		f.letRepairRun()
		f.wantToFollowFrom(0)
		if !f.p.Log().Partial() {
			t.Error("the new copy could be elected")
		}
	})
}

func TestACopyIsKeptIfItsOpenTransactionIsTheLeadersToo(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.followCompacted()
		f.copyTransaction(9)
		f.Elect(2)
		answer := stableReply(8, 9)
		answer.LastStableOffset = 0
		f.wantErr(f.p.Replicate(f.fetchState(), answer), nil)
	})
}

// The first release could leave a leader so, by "ottla log repair".
func TestALeaderThatSendsATransactionWithoutItsMarkerIsNotCopiedOverAndOver(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.followCompacted()
		f.copyTransaction(9)
		f.wantErr(f.p.Replicate(f.fetchState(), stableReply(8, 9)), nil)
	})
}
