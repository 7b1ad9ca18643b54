package log_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A crashCase is an operation that is interrupted at each of its file operations in turn.
type crashCase struct {
	properties []string
	prepare    func(*rig)
	operate    func(*rig) error
	// check verifies the recovered log. before is the log as prepared, and done says that the
	// operation had returned without an error.
	check func(r *rig, before string, done bool)
}

// filled leaves 25 batches in a checkpoint and 12 more that are only synced.
func filled(r *rig) {
	r.Fill(25)
	r.Restart()
	r.Fill(1)
	Must(r.T, r.AwaitSynced(26)) // later appends then go only to the journal
	r.Fill(11)
	Must(r.T, r.AwaitSynced(37))
}

func appendAndSync(r *rig, n int, value string) error {
	for range n {
		if _, err := r.Append(BatchOf(Now(), nil, "new="+value), 1); err != nil {
			return err
		}
	}
	return r.AwaitSynced(math.MaxInt64)
}

func newRecords(from, n int, value string) string {
	var text string
	for offset := from; offset < from+n; offset++ {
		text += fmt.Sprintf(" %d:new=%s", offset, value)
	}
	return text
}

func firstRecords(records string, n int) string {
	return strings.Join(strings.Fields(records)[:n], " ")
}

func isPrefix(part, whole string) bool {
	return part == "" || strings.HasPrefix(strings.TrimSpace(whole)+" ", part+" ")
}

func appendCase(prepare func(*rig), end int) crashCase {
	value := strings.Repeat("v", 200)
	return crashCase{
		prepare: prepare,
		operate: func(r *rig) error { return appendAndSync(r, 9, value) },
		check: func(r *rig, before string, done bool) {
			got, all := r.Records(), strings.TrimSpace(before+newRecords(end, 9, value))
			if !isPrefix(before, got) || !isPrefix(got, all) || (done && got != all) {
				r.T.Fatalf("the log is %q", got)
			}
		},
	}
}

// fillJournalCase syncs one batch at a time, until files of the journal have been released and used again.
func fillJournalCase() crashCase {
	const batches = 14
	var acknowledged int
	return crashCase{
		prepare: func(r *rig) { r.Fill(1); Must(r.T, r.AwaitSynced(1)) },
		operate: func(r *rig) error {
			for acknowledged = 0; acknowledged < batches; acknowledged++ {
				if err := appendAndSync(r, 1, "v"); err != nil {
					return err
				}
				synctest.Wait()
			}
			return nil
		},
		check: func(r *rig, before string, _ bool) {
			got := r.Records()
			if !isPrefix(before+newRecords(1, acknowledged, "v"), got) || !isPrefix(got, before+newRecords(1, batches, "v")) {
				r.T.Fatalf("%d were acknowledged, and the log is %q", acknowledged, got)
			}
		},
	}
}

func truncateCase(offset int) crashCase {
	value := strings.Repeat("n", 29) // so that new batches lie exactly where old ones did
	return crashCase{
		prepare: filled,
		operate: func(r *rig) error {
			if err := r.Truncate(int64(offset)); err != nil {
				return err
			}
			return appendAndSync(r, 7, value)
		},
		check: func(r *rig, before string, done bool) {
			got, kept := r.Records(), firstRecords(before, offset)
			after := kept + newRecords(offset, 7, value)
			if !isPrefix(kept, got) || (!isPrefix(got, before) && !isPrefix(got, after)) || (done && got != after) {
				r.T.Fatalf("the log is %q", got)
			}
		},
	}
}

func resetCase(offset int64) crashCase {
	return crashCase{
		prepare: filled,
		operate: func(r *rig) error { return r.Reset(offset) },
		check: func(r *rig, before string, done bool) {
			if at := r.Offsets(); (at.Start != offset || at.End != offset) && (done || r.Records() != before) {
				r.T.Fatalf("the offsets are %+v", at)
			}
		},
	}
}

func retentionCase(start int, operate func(*rig) error) crashCase {
	return crashCase{
		prepare: filled,
		operate: operate,
		check: func(r *rig, before string, done bool) {
			Equal(r.T, "the end", r.Offsets().End, 37)
			if got := r.Records(); got != strings.Join(strings.Fields(before)[start:], " ") && (done || got != before) {
				r.T.Fatalf("the log is %q", got)
			}
		},
	}
}

// compactionCase merges five segments into two.
func compactionCase() crashCase {
	return crashCase{
		prepare: func(r *rig) {
			for i := range 53 {
				r.Commit(fmt.Sprintf("%04d=%028d", i%7+i/20*3, i))
				if i == 25 {
					r.Restart()
				}
			}
			Must(r.T, r.AwaitSynced(53))
		},
		operate: compactOnce,
		check: func(r *rig, before string, done bool) {
			got, all := strings.Fields(r.Records()), strings.Fields(before)
			key := func(text string) string { return text[strings.Index(text, ":"):strings.Index(text, "=")] }
			for i, text := range all {
				replaced := slices.ContainsFunc(all[min(i+1, 50):50], func(later string) bool { return key(later) == key(text) })
				if present := len(got) > 0 && got[0] == text; present && (!done || !replaced) {
					got = got[1:]
				} else if present || !replaced {
					r.T.Fatalf("record %s: present is %t, replaced is %t", text, present, replaced)
				}
			}
			EqualList(r.T, "records that were never written", got)
		},
	}
}

// transacted leaves transactions of both outcomes across segments, a checkpoint and a synced tail.
func transacted(r *rig) {
	for i := range 18 {
		id := int64(i % 3)
		r.transact(id, fmt.Sprintf("k%d=%s", i%5, []string{"aborted", "committed", "committed"}[id]))
		if i%6 > 2 {
			r.decide(id, id > 0)
		}
		r.Commit()
		if i == 9 {
			r.Restart()
		}
	}
	Must(r.T, r.AwaitSynced(math.MaxInt64))
}

// transactionCase demands that no aborted record shows, and no committed one is hidden.
func transactionCase(operate func(*rig) error) crashCase {
	return crashCase{
		prepare: transacted,
		operate: operate,
		check: func(r *rig, _ string, _ bool) {
			for id := range int64(3) {
				r.decide(id, id > 0)
			}
			want := slices.DeleteFunc(strings.Fields(r.Records()), func(s string) bool { return !strings.HasSuffix(s, "=committed") })
			Equal(r.T, "what is committed", r.committed(), strings.Join(want, " "))
			Equal(r.T, "that anything is", len(want) > 2, true)
		},
	}
}

func compactOnce(r *rig) error {
	r.Reconfigure(func(s *config.Topic) { s.Compact, s.SegmentBytes = true, 3000 })
	if !r.compact(context.Background()) {
		return errors.New("no pass was completed")
	}
	return nil
}

func moveCase() crashCase {
	c := appendCase(func(r *rig) { r.Fill(12); r.Restart(); r.Fill(1); Must(r.T, r.AwaitSynced(13)) }, 13)
	c.properties, c.operate = []string{TwoDirs}, func(r *rig) error {
		if err := r.moveNow(); err != nil {
			return err
		}
		return appendAndSync(r, 1, "moved")
	}
	c.check = func(r *rig, before string, done bool) {
		if got := r.Records(); got != before+newRecords(13, 1, "moved") && (done || got != before) {
			r.T.Fatalf("the log is %q", got)
		}
	}
	return c
}

func crashCases() map[string]crashCase {
	return map[string]crashCase{
		"first appends":                  appendCase(func(*rig) {}, 0),
		"appends and rolls":              appendCase(filled, 37),
		"appends that fill the journal":  fillJournalCase(),
		"truncation of the tail":         truncateCase(27),
		"truncation into the checkpoint": truncateCase(13),
		"truncation to a segment's base": truncateCase(20),
		"reset to a segment's base":      resetCase(20),
		"reset beyond the end":           resetCase(100),
		"deletion of records":            retentionCase(31, func(r *rig) error { return r.DeleteBefore(31) }),
		"expiry of every segment": retentionCase(37, func(r *rig) error {
			r.Reconfigure(func(s *config.Topic) { s.RetentionBytes = 0 })
			return r.Handle().Retain()
		}),
		"a clean stop": retentionCase(0, func(r *rig) error { return r.Store.Close(7) }),
		"compaction":   compactionCase(),

		"a checkpoint of transactions": transactionCase(func(r *rig) error { return r.Handle().Checkpoint() }),
		"truncation of markers":        transactionCase(func(r *rig) error { return r.Truncate(12) }),
		"compaction of transactions":   transactionCase(compactOnce),
		"a move to another directory":  moveCase(),
	}
}

func TestNoInterruptionBreaksAnOperation(t *testing.T) {
	const starved, inMemory = "I/O error with one descriptor", "power cut without the journal"
	kill := func(r *rig) error { r.Disk.Kill(); return vfs.ErrKilled }
	faults := []struct {
		name   string
		level  format.Level
		strike func(*rig) error
		after  func(r *rig, seed int)
	}{
		{"power cut", 2, kill, func(r *rig, _ int) { r.PowerCut() }},
		{inMemory, 2, kill, func(r *rig, _ int) { r.PowerCut() }},
		{"power cut at level 1", 1, kill, func(r *rig, _ int) { r.PowerCut() }},
		{"kill at level 1, then a start at level 2", 1, kill, func(r *rig, _ int) {
			r.Kill()
			r.SetLevel(format.Level2)
		}},
		{"kill", 2, kill, func(r *rig, _ int) { r.Kill() }},
		{"I/O error", 2, func(*rig) error { return syscall.EIO }, func(r *rig, _ int) { r.PowerCut() }},
		{"I/O error, then a restart and a power cut", 2, func(*rig) error { return syscall.EIO }, func(r *rig, _ int) {
			r.Kill()
			r.Start()
			Must(r.T, r.Handle().Checkpoint())
			r.PowerCut()
		}},
		{starved, 2, func(*rig) error { return syscall.EIO }, func(r *rig, _ int) { r.PowerCut() }},
		{"no space, then a clean stop", 2, func(*rig) error { return syscall.ENOSPC }, func(r *rig, _ int) {
			_ = r.Store.Close(7) // it fails if the log went offline
			r.PowerCut()
		}},
		{"kill, then power cut in recovery", 2, kill, func(r *rig, seed int) {
			r.Kill()
			r.Interrupt(12+seed*7%30, func() error { return kill(r) }, func() { _ = r.Open() })
			r.PowerCut()
		}},
	}
	for name, c := range crashCases() {
		for i, fault := range faults {
			t.Run(name+"/"+fault.name, func(t *testing.T) {
				for n, more := 1+2*i%Stride, true; more && !t.Failed(); n += Stride {
					testkit.Bubble(t, func(t *testing.T) {
						defer func() {
							if t.Failed() {
								t.Logf("interrupted at file operation %d", n)
							}
						}()
						properties := c.properties
						// At level 2, most runs go through the journal.
						if fault.level >= format.Level2 && fault.name != inMemory {
							properties = append(slices.Clone(properties), OnDisk, SmallJournal)
						}
						r := &rig{NewRigAt(t, fault.level, uint64(n), properties...)}
						if fault.name == starved {
							r.Starve()
						}
						c.prepare(r)
						before, settings := r.Records(), r.Settings
						var err error
						more = r.Interrupt(n, func() error { return fault.strike(r) }, func() { err = c.operate(r) })
						if !more {
							Must(t, err)
						}
						r.Settings = settings
						fault.after(r, n)
						r.Start()
						Must(t, r.Err())
						EqualList(t, "missing logs", r.Vanished)
						c.check(r, before, err == nil)
						r.checkTidy()
					})
				}
			})
		}
	}
}

// checkTidy demands that a recovered log has no files to spare, and goes on working.
func (r *rig) checkTidy() {
	var bases []int64
	for _, s := range SegmentsOf(r.Log) {
		bases = append(bases, s.Base())
	}
	EqualList(r.T, "data files", r.Bases(segment.LogSuffix), bases...)
	EqualList(r.T, "cleaned files", r.Bases(segment.CleanedSuffix))
	for _, b := range r.Batches() {
		found := record.Batch(r.ReadBytes(b.LastOffset(), 1, ToEnd))
		Equal(r.T, "the batch that an offset leads to", found.BaseOffset(), b.BaseOffset())
	}
	r.Fill(1)
	Must(r.T, r.AwaitSynced(math.MaxInt64))
	want := r.Records()
	r.PowerCut()
	r.Start()
	Equal(r.T, "the log after another power cut", r.Records(), want)
}

func TestAKillLosesNothingAndABackgroundSyncFollows(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		r.Kill()
		r.Start()
		time.Sleep(checkpointAge + 2*sweepInterval)
		r.PowerCut()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 5)
	})
}
