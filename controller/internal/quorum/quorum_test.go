package quorum

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// Whole quorums are tested in package controller. These tests play one member's peer.

type noMachine struct{}

func (noMachine) InitialSnapshot(uint64, string, format.Level) ([]byte, error) { return nil, nil }
func (noMachine) Apply(uint64, []byte) error                                   { return nil }
func (noMachine) Level() format.Level                                          { return format.MaxLevel }
func (noMachine) Snapshot() []byte                                             { return nil }
func (noMachine) Restore([]byte) error                                         { return nil }

const (
	testLineage       = 5
	selfID, partnerID = 11, 22
)

func pair() roster {
	return roster{ClusterID: "c", Lineage: testLineage}.
		with(member{Peer{NodeID: 1, RaftID: selfID}, voter}).
		with(member{Peer{NodeID: 2, RaftID: partnerID}, voter})
}

// deliverOne gives m to a member of a quorum of two, and returns its answer and how it then ends.
func deliverOne(t *testing.T, lineage uint64, m []byte) (refusal, failure error) {
	testkit.Bubble(t, func(t *testing.T) {
		disk := store.NewMem()
		disk.Write(store.Update{RaftID: selfID})
		if err := saveSnapshot(disk, store.State{}, newSnapshot(1, 1, format.MaxLevel, pair(), nil)); err != nil {
			t.Fatal(err)
		}
		q := New(Options{
			Self: Peer{NodeID: 1}, Store: disk, Machine: noMachine{}, Logger: slog.New(slog.DiscardHandler),
			Pool: wire.NewPool(func(context.Context, string) (wire.Conn, error) { return nil, syscall.ECONNREFUSED }),
		}, wire.Mux{})
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- q.Run(ctx) }()
		synctest.Wait()
		_, refusal = q.serveRaft(ctx, raftFrame{Peer{NodeID: 2, RaftID: partnerID}, lineage, [][]byte{m}})
		synctest.Wait()
		stop()
		failure = <-ended
	})
	return refusal, failure
}

func message(kind pb.MessageType, to, term, commit uint64) []byte {
	data, _ := proto.Marshal(&pb.Message{
		Type: kind.Enum(), From: new(uint64(partnerID)), To: &to, Term: &term, Commit: &commit,
	})
	return data
}

func TestMessagesThatRaftWouldTrustAreRefused(t *testing.T) {
	for name, tt := range map[string]struct {
		lineage uint64
		message []byte
		want    error
	}{
		"a good one":         {testLineage, message(pb.MsgHeartbeat, selfID, 2, 1), nil},
		"for another quorum": {testLineage + 1, message(pb.MsgHeartbeat, selfID, 2, 99), kerr.InconsistentClusterID},
		"for a lost disk":    {testLineage, message(pb.MsgHeartbeat, selfID+1, 2, 99), kerr.InvalidVoterKey},
		"a proposal":         {testLineage, message(pb.MsgProp, selfID, 2, 0), kerr.InvalidRequest},
		"without a term":     {testLineage, message(pb.MsgHeartbeat, selfID, 0, 99), kerr.InvalidRequest},
	} {
		if refusal, failure := deliverOne(t, tt.lineage, tt.message); !errors.Is(refusal, tt.want) || failure != nil {
			t.Errorf("%s: answered %v and ended with %v", name, refusal, failure)
		}
	}
}

func TestDiskRestoredFromAnOldCopyStopsWithAdvice(t *testing.T) {
	_, failure := deliverOne(t, testLineage, message(pb.MsgHeartbeat, selfID, 2, 99))
	if failure == nil || !strings.Contains(failure.Error(), "remove its quorum directory") {
		t.Errorf("got %v", failure)
	}
}

func TestRejoiningKeepsTheVoteAndWhatWasAcknowledged(t *testing.T) {
	for snapshotTerm, wantEntries := range map[uint64]int{2: 1, 3: 0} {
		disk := store.NewMem()
		disk.Write(store.Update{
			RaftID: selfID, Snapshot: newSnapshot(1, 1, format.MaxLevel, pair(), nil),
			Hard: &pb.HardState{Term: new(uint64(4)), Vote: new(uint64(partnerID))},
			Entries: []*pb.Entry{
				{Index: new(uint64(2)), Term: new(uint64(2))}, {Index: new(uint64(3)), Term: new(uint64(2))},
			},
		})
		synced := disk.Sync()
		before, loaded := disk.Load()
		saved := saveSnapshot(disk, before, newSnapshot(2, snapshotTerm, format.MaxLevel, pair(), nil))
		after, err := disk.Load()
		if err := errors.Join(synced, loaded, saved, err); err != nil {
			t.Fatal(err)
		}
		if after.Hard.GetTerm() != 4 || after.Hard.GetVote() != partnerID || len(after.Entries) != wantEntries {
			t.Errorf("under a snapshot of term %d: %v with %d entries", snapshotTerm, after.Hard, len(after.Entries))
		}
	}
}

func FuzzRaftMessage(f *testing.F) {
	for _, kind := range []pb.MessageType{pb.MsgApp, pb.MsgSnap, pb.MsgVote, pb.MsgTimeoutNow} {
		f.Add(message(kind, selfID, 2, 1))
	}
	f.Fuzz(func(t *testing.T, m []byte) {
		if refusal, failure := deliverOne(t, testLineage, m); refusal != nil && failure != nil {
			t.Errorf("a message that was refused (%v) stopped the node: %v", refusal, failure)
		}
	})
}
