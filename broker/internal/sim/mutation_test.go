package sim

import (
	"bytes"
	"flag"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/broker/internal/sim/overlay"
	"github.com/ottla-dev/ottla/internal/history"
)

var (
	mutate  = flag.Bool("mutate", false, "build the broker with each planted bug, and simulate it")
	compile = flag.Bool("compile", false, "compile each planted bug, and do not only look for its text")
)

// A mutation breaks one safety rule, by replacing text that occurs once in a source file.
type mutation struct {
	name, file string
	old, new   string
}

func mutations() []mutation {
	const replica = "broker/internal/replica/"
	return []mutation{
		{"acknowledge before replication", replica + "append.go",
			"offsets.HighWatermark >= pending.RequiredOffset", "offsets.End >= pending.RequiredOffset"},
		{"truncate to the high watermark", replica + "role.go",
			"\tp.state = state\n",
			"if p.life.Serves() && state.Leader != p.manager.self && state.LeaderEpoch != p.state.LeaderEpoch {\n" +
				"go p.log.Truncate(p.log.Offsets().HighWatermark)\n}\np.state = state\n"},
		{"skip the Raft fsync", "controller/internal/quorum/raft.go",
			"ready.MustSync ||", ""},
		{"ignore an unclean shutdown", "controller/internal/state/brokers.go",
			"r.markMayLackRecords(b.ID)", ""},
		{"commit below min ISR", replica + "tracker.go",
			"return unknownOffset", ""},
		{"join the ISR without catching up", replica + "tracker.go",
			"case f.synced < highWatermark, f.synced < t.epochStart:", "case false:"},
		{"keep a diverged tail", replica + "read.go",
			"epoch < read.LastEpoch || end < read.Offset", "read.Offset > offsets.End"},
		{"elect the shortest log", "controller/internal/state/log_end.go",
			"cmp.Or(cmp.Compare(b.LastEpoch, a.LastEpoch), cmp.Compare(b.End, a.End))", "cmp.Compare(a.End, b.End)"},
		{"acknowledge before the fsync of flush.messages", "log/sync.go",
			"o.flushed = max(o.flushed, o.synced)", "o.flushed = o.end"},
		{"acknowledge before the journal's sync", "log/internal/journal/ring.go",
			"return l.file.Sync()", "return nil"},
		{"reuse the journal before the segments are synced", "log/store/journal.go",
			"return !h.NeedsJournal() })", "return true })"},
		{"commit what only one replica has synced", replica + "tracker.go",
			"ends[mayLack])", "ends[max(mayLack, members-1)])"},
		{"store a retried batch again", "log/append.go",
			"if duplicate {", "if false && duplicate {"},
		{"acknowledge an offset commit before replication", "coordinator/internal/shard/call.go",
			"s.log.AwaitCommitted(ctx, end)", "ctx.Err()"},
		{"give a new leader's stale latest offset", replica + "read.go",
			"offsets.HighWatermark >= leading.epochStart", "leading != nil"},
		{"remove a tombstone that a replica has not seen", replica + "tracker.go",
			"own = min(own, t.followers[i].cleaned)", "_ = i"},
		{"read past an open transaction", "log/transactions.go",
			"min(l.offsets.highWatermark, l.producers.FirstOpen())", "l.offsets.highWatermark"},
		{"leave aborted transactions unlisted", "log/read.go",
			"offset < v.abortsEnd &&", "false &&"},
		{"take a late batch without asking its coordinator", "broker/internal/transaction/verifier.go",
			"|| v.metadata.Config().Transactions.VerifyPartitions", ""},
		{"end a transaction without a deleted topic", "broker/internal/transaction/marker_targets.go",
			"state != nil && (late <= 0", "false && state != nil && (late <= 0"},
		{"give an offset that a transaction is changing", "coordinator/internal/group/offsets/fetch.go",
			"case requireStable &&", "case false &&"},
		{"assign a partition before it is revoked", "coordinator/internal/group/consumer/reconcile.go",
			"own || c.holders[p] == 0", "own || true"},
		{"offer a partial copy to an election", replica + "lifecycle/replica.go",
			"case NoRoom, Copying, Unusable:", "case Copying:\nreturn Electable\ncase NoRoom, Unusable:"},
		{"hand over to a follower that lags", replica + "tracker.go",
			"t.inSync(id) && f.logEnd >= leaderEnd", "t.inSync(id)"},
		{"elect without the replicas that are down, after a lost disk", "controller/internal/state/log_comparison.go",
			"case r.policy.unclean:",
			"case r.policy.unclean, slices.ContainsFunc(logs, func(l LogEnd) bool { return l.State == LogMissing }):"},
		{"pass over a whole log that was set aside", "log/store/restore.go",
			"case best.Damaged:", "case true:"},
		{"serve what comes from the disk unverified", "log/read.go",
			"if err == nil && r.Length > 0 {", "if false {"},
		{"go on leading from a hung directory", replica + "lifecycle/step.go",
			"case r.stalled || r.state == NoRoom:", "case r.state == NoRoom:"},
		{"expire a segment that retention.bytes covers", "log/retention.go",
			"size >= s.RetentionBytes", "size+sum.Size >= s.RetentionBytes"},
		{"expire a segment that retention.ms covers", "log/retention.go",
			"s.RetentionTime.Milliseconds()", "s.RetentionTime.Milliseconds()*3/4"},
		{"forget a session's partition that has more to give", "broker/internal/session/fetch.go",
			"e.needsClientAction() || e.Records.More ||", "e.needsClientAction() ||"},
		{"acknowledge the removal of a voter that stays", "controller/voters.go",
			"a.quorum.RemoveVoter(ctx, req.VoterID, req.VoterDirectoryID)", "ctx.Err()"},
		{"found a cluster above the level that was asked for", "controller/settings.go",
			"cmp.Or(opts.FoundingLevel, opts.levels.Max)", "cmp.Or(opts.levels.Max)"},
	}
}

func findMutation(t *testing.T, name string) mutation {
	i := slices.IndexFunc(mutations(), func(m mutation) bool { return m.name == name })
	if i < 0 {
		t.Fatalf("no planted bug is named %q", name)
	}
	return mutations()[i]
}

// plant adds the mutation to an overlay, and returns the directory of its package.
func (m mutation) plant(t *testing.T, changes overlay.Overlay) (dir string) {
	path, err := filepath.Abs(filepath.Join("../../..", m.file))
	if err == nil {
		err = changes.Replace(path, m.old, m.new)
	}
	if err != nil {
		t.Fatalf("bring the mutation %q up to date: %v", m.name, err)
	}
	return filepath.Dir(path)
}

// Only the package with the bug is compiled, which takes a moment.
func TestEachPlantedBugFitsTheSources(t *testing.T) {
	for _, m := range mutations() {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			changes := overlay.Overlay{}
			dir := m.plant(t, changes)
			if *compile {
				runGo(t, changes, "build", dir)
			}
		})
	}
}

func TestEachPlantedBugIsCaughtAndItsPlanShowsItAgain(t *testing.T) {
	if !*mutate {
		t.Skip("make mutations runs this")
	}
	const replays, needed = 10, 9
	correct := buildSimulator(t, "")
	for _, m := range mutations() {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			s := buildSimulator(t, m.name)
			whole := s.catch(t, m, correct)
			path, small := s.shrinkAndSave(t, m.name, whole)
			shown, identical := 0, 0
			var first []byte
			for range replays {
				report, logs := s.run(t, readPlan(t, path))
				if report.Class() == small.Report.Class() {
					shown++
				}
				logs = bytes.TrimSuffix(logs, slices.Concat(report.Stacks, []byte("PASS\n"))) // stacks hold addresses
				if first == nil {
					first = logs
				}
				if bytes.Equal(logs, first) {
					identical++
				}
			}
			t.Logf("seed %d, %d of %d faults, shown in %d of %d replays, %d with the same log: %.200s", whole.Plan.Seed,
				len(small.Plan.Faults), len(whole.Plan.Faults), shown, replays, identical, small.Report.Problems[0])
			if shown < needed {
				t.Errorf("%s must show its problem in %d replays", path, needed)
			}
		})
	}
}

// catch runs seeds until a check finds something that it does not find without the bug. A cluster
// that is stuck or crashes proves less.
func (s simulator) catch(t *testing.T, m mutation, correct simulator) Failure {
	const lastSeed = 1000
	vague := []string{"", "stuck", "hang", "crash", "stopped", string(history.NoProgress)}
	for seed := uint64(1); seed <= lastSeed; seed++ {
		plan := Draw(seed)
		plan.PlantedBug = m.name
		report, _ := s.run(t, plan)
		if slices.Contains(vague, report.Class()) {
			continue
		}
		if without, _ := correct.run(t, plan); without.Class() == "" {
			return Failure{plan, report}
		}
	}
	t.Fatalf("%d seeds did not notice", lastSeed)
	return Failure{}
}
