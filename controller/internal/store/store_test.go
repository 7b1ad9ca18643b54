package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entries(term, first, last uint64) (all []*pb.Entry) {
	for index := first; index <= last; index++ {
		all = append(all, &pb.Entry{Term: &term, Index: &index, Data: fmt.Append(nil, "payload ", index)})
	}
	return all
}

func hard(term, commit uint64) *pb.HardState { return &pb.HardState{Term: &term, Commit: &commit} }

func snapshot(index uint64) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: &index}, Data: []byte("state")}
}

func founded() Update {
	return Update{RaftID: 7, Hard: hard(1, 1), Snapshot: snapshot(1), Entries: entries(1, 2, 4)}
}

func (s State) summary() string {
	text := fmt.Sprintf("id=%d term=%d commit=%d snapshot=%d log=",
		s.RaftID, s.Hard.GetTerm(), s.Hard.GetCommit(), s.Snapshot.GetMetadata().GetIndex())
	for _, e := range s.Entries {
		text += fmt.Sprintf("%d/%d,", e.GetIndex(), e.GetTerm())
	}
	return strings.TrimSuffix(text, ",")
}

// eachKind gives test a way to crash the store and open it again.
func eachKind(t *testing.T, test func(t *testing.T, s Store, restart func() Store)) {
	t.Run("bolt", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "quorum", "raft.db")
		s, err := Open(path)
		must(t, err)
		defer func() { must(t, s.Close()) }()
		test(t, s, func() Store {
			must(t, s.Close())
			s, err = Open(path)
			must(t, err)
			return s
		})
	})
	t.Run("mem", func(t *testing.T) {
		s := NewMem()
		test(t, s, func() Store {
			s.PowerCut()
			return s
		})
	})
}

func TestContract(t *testing.T) {
	const start = "id=7 term=1 commit=1 snapshot=1 log=2/1,3/1,4/1"
	for name, tt := range map[string]struct {
		synced, unsynced []Update
		want             string
	}{
		"what is synced lasts": {want: start},
		"what is not is lost": {
			unsynced: []Update{{Hard: hard(2, 4), Entries: entries(2, 5, 5)}}, want: start},
		"entries replace the tail": {
			synced: []Update{{Entries: entries(2, 3, 3)}},
			want:   "id=7 term=1 commit=1 snapshot=1 log=2/1,3/2"},
		"a snapshot trims what it covers": {
			synced: []Update{{Entries: entries(1, 5, 600)}, {Snapshot: snapshot(599)}},
			want:   "id=7 term=1 commit=1 snapshot=599 log=600/1"},
		"a leader's snapshot replaces the log": {
			synced: []Update{{Snapshot: snapshot(2), DiscardLog: true, Entries: entries(3, 3, 3)}},
			want:   "id=7 term=1 commit=1 snapshot=2 log=3/3"},
		"staged updates keep their order": {
			synced: []Update{{Hard: hard(2, 2)}, {Entries: entries(2, 5, 6)}, {Hard: hard(2, 3)}, {Hard: hard(3, 5)}},
			want:   "id=7 term=3 commit=5 snapshot=1 log=2/1,3/1,4/1,5/2,6/2"},
		"a gap is damage":         {synced: []Update{{Entries: entries(1, 6, 6)}}, want: "entry 5 is missing"},
		"a lost commit is damage": {synced: []Update{{Hard: hard(1, 5)}}, want: "entries 5 to 5 are missing"},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, s Store, restart func() Store) {
				for _, updates := range [][]Update{{founded()}, tt.synced} {
					for _, u := range updates {
						s.Write(u)
					}
					must(t, s.Sync())
				}
				for _, u := range tt.unsynced {
					s.Write(u)
				}
				state, err := restart().Load()
				got := state.summary()
				if errors.Is(err, ErrDamaged) {
					_, got, _ = strings.Cut(err.Error(), ErrDamaged.Error()+": ")
					got, _, _ = strings.Cut(got, ";")
				}
				if got != tt.want {
					t.Errorf("got %q (%v), want %q", got, err, tt.want)
				}
			})
		})
	}
}

func TestClosedStoreSyncsNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, s Store, restart func() Store) {
		must(t, s.Close())
		s.Write(founded())
		if s.Sync() == nil {
			t.Error("Sync succeeded")
		}
		if state, err := restart().Load(); err != nil || state.RaftID != 0 {
			t.Errorf("got %s, %v", state.summary(), err)
		}
	})
}

func TestFileInUseIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	s, err := Open(path)
	must(t, err)
	defer s.Close()
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Errorf("got %v", err)
	}
}

func TestDamagedFileIsReported(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"a flipped bit": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("payload 3"), []byte("payload 2")) },
		"no header":     func(b []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(b)) },
		"lost pages":    func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b },
		"cut short":     func(b []byte) []byte { return b[:3*os.Getpagesize()] },
		"emptied":       func([]byte) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "raft.db")
			s, err := Open(path)
			must(t, err)
			s.Write(founded())
			must(t, errors.Join(s.Sync(), s.Close()))
			data, err := os.ReadFile(path)
			must(t, errors.Join(err, os.WriteFile(path, damage(data), 0o600)))
			s, err = Open(path)
			if err == nil {
				defer s.Close()
				_, err = s.Load()
			}
			if !errors.Is(err, ErrDamaged) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestNewerVersionIsRefused(t *testing.T) {
	key := []byte{keyRaftID}
	if _, err := read(memTable{string(key): seal(key, version+1, nil)}); !errors.Is(err, ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte{keyRaftID}, []byte("12345678"))
	f.Add(entryKey(5), []byte{0x10, 1, 0x18, 5})
	f.Fuzz(func(t *testing.T, key, payload []byte) {
		for _, value := range [][]byte{payload, seal(key, version, payload)} {
			table := memTable{}
			must(t, write(table, []Update{founded()}))
			table[string(key)] = value
			if _, err := read(table); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAnEntryDoesNotWriteTheSnapshotAgain(t *testing.T) {
	s, err := Open(filepath.Join(t.TempDir(), "raft.db"))
	must(t, err)
	defer s.Close()
	first := founded()
	first.Snapshot.Data = make([]byte, 1<<20)
	s.Write(first)
	must(t, s.Sync())
	before := s.(*bolt).db.Stats()
	s.Write(Update{Hard: hard(1, 4), Entries: entries(1, 5, 5)})
	must(t, s.Sync())
	after := s.(*bolt).db.Stats()
	if written := after.TxStats.GetPageAlloc() - before.TxStats.GetPageAlloc(); written > 1<<18 {
		t.Fatalf("one entry wrote %d bytes", written)
	}
}

func TestTheFileKeepsSpaceBeyondItsPages(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	s, err := Open(path)
	must(t, err)
	defer s.Close()
	s.Write(founded())
	must(t, s.Sync())
	for _, more := range []int{0, 3 << 20} {
		must(t, s.Reserve(more))
		info, err := os.Stat(path)
		must(t, err)
		if owned := info.Sys().(*syscall.Stat_t).Blocks * 512; owned < int64(headroom+more) {
			t.Errorf("with %d bytes reserved, the file owns %d", more, owned)
		}
	}
}
