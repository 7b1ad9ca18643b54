package log

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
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
	// check judges the recovered log. before is the log as prepared, and done says that the
	// operation had returned without an error.
	check func(r *rig, before string, done bool)
}

// filled leaves 25 batches in a checkpoint and 12 more that are only synced.
func filled(r *rig) {
	r.fill(25)
	r.restart()
	r.fill(12)
	must(r.t, r.Sync(37))
}

func appendAndSync(r *rig, n int, value string) error {
	for range n {
		if _, err := r.Append(batchOf(nowMillis(), nil, "new="+value), 1); err != nil {
			return err
		}
	}
	return r.Sync(math.MaxInt64)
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
			got, all := r.records(), strings.TrimSpace(before+newRecords(end, 9, value))
			if !isPrefix(before, got) || !isPrefix(got, all) || (done && got != all) {
				r.t.Fatalf("the log is %q", got)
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
			got, kept := r.records(), firstRecords(before, offset)
			after := kept + newRecords(offset, 7, value)
			if !isPrefix(kept, got) || (!isPrefix(got, before) && !isPrefix(got, after)) || (done && got != after) {
				r.t.Fatalf("the log is %q", got)
			}
		},
	}
}

func resetCase(offset int64) crashCase {
	return crashCase{
		prepare: filled,
		operate: func(r *rig) error { return r.Reset(offset) },
		check: func(r *rig, before string, done bool) {
			if at := r.Offsets(); (at.Start != offset || at.End != offset) && (done || r.records() != before) {
				r.t.Fatalf("the offsets are %+v", at)
			}
		},
	}
}

func retentionCase(start int, operate func(*rig) error) crashCase {
	return crashCase{
		prepare: filled,
		operate: operate,
		check: func(r *rig, before string, done bool) {
			equal(r.t, "the end", r.Offsets().End, 37)
			if got := r.records(); got != strings.Join(strings.Fields(before)[start:], " ") && (done || got != before) {
				r.t.Fatalf("the log is %q", got)
			}
		},
	}
}

// compactionCase merges five segments into two.
func compactionCase() crashCase {
	return crashCase{
		prepare: func(r *rig) {
			for i := range 53 {
				r.commit(fmt.Sprintf("%04d=%028d", i%7+i/20*3, i))
				if i == 25 {
					r.restart()
				}
			}
			must(r.t, r.Sync(53))
		},
		operate: compactOnce,
		check: func(r *rig, before string, done bool) {
			got, all := strings.Fields(r.records()), strings.Fields(before)
			key := func(text string) string { return text[strings.Index(text, ":"):strings.Index(text, "=")] }
			for i, text := range all {
				replaced := slices.ContainsFunc(all[min(i+1, 50):50], func(later string) bool { return key(later) == key(text) })
				if present := len(got) > 0 && got[0] == text; present && (!done || !replaced) {
					got = got[1:]
				} else if present || !replaced {
					r.t.Fatalf("record %s: present is %t, replaced is %t", text, present, replaced)
				}
			}
			equalList(r.t, "records that were never written", got)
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
		if r.commit(); i == 9 {
			r.restart()
		}
	}
	must(r.t, r.Sync(math.MaxInt64))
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
			want := slices.DeleteFunc(strings.Fields(r.records()), func(s string) bool { return !strings.HasSuffix(s, "=committed") })
			equal(r.t, "what is committed", r.committed(), strings.Join(want, " "))
			equal(r.t, "that anything is", len(want) > 2, true)
		},
	}
}

func compactOnce(r *rig) error {
	r.configure(func(s *config.Topic) { s.Compact, s.SegmentBytes = true, 3000 })
	if !r.compact(context.Background()) {
		return errors.New("no pass was completed")
	}
	return nil
}

func moveCase() crashCase {
	c := appendCase(func(r *rig) { r.fill(12); r.restart(); r.fill(1); must(r.t, r.Sync(13)) }, 13)
	c.properties, c.operate = []string{twoDirs}, func(r *rig) error {
		if err := r.moveNow(); err != nil {
			return err
		}
		return appendAndSync(r, 1, "moved")
	}
	c.check = func(r *rig, before string, done bool) {
		if got := r.records(); got != before+newRecords(13, 1, "moved") && (done || got != before) {
			r.t.Fatalf("the log is %q", got)
		}
	}
	return c
}

func crashCases() map[string]crashCase {
	return map[string]crashCase{
		"first appends":                  appendCase(func(*rig) {}, 0),
		"appends and rolls":              appendCase(filled, 37),
		"truncation of the tail":         truncateCase(27),
		"truncation into the checkpoint": truncateCase(13),
		"truncation to a segment's base": truncateCase(20),
		"reset to a segment's base":      resetCase(20),
		"reset beyond the end":           resetCase(100),
		"deletion of records":            retentionCase(31, func(r *rig) error { return r.DeleteBefore(31) }),
		"expiry of every segment": retentionCase(37, func(r *rig) error {
			r.configure(func(s *config.Topic) { s.RetentionBytes = 0 })
			return r.retain()
		}),
		"a clean stop": retentionCase(0, func(r *rig) error { return r.m.Close(7) }),
		"compaction":   compactionCase(),

		"a checkpoint of transactions": transactionCase(func(r *rig) error { return r.flush(false) }),
		"truncation of markers":        transactionCase(func(r *rig) error { return r.Truncate(12) }),
		"compaction of transactions":   transactionCase(compactOnce),
		"a move to another directory":  moveCase(),
	}
}

// interrupt calls fault in place of the nth file operation of work, and reports whether there
// was one.
func (r *rig) interrupt(n int, fault func() error, work func()) bool {
	var count atomic.Int64
	r.disk.Inject(func(vfs.Op, string) error {
		if count.Add(1) == int64(n) {
			return fault()
		}
		return nil
	})
	work()
	r.disk.Inject(nil)
	return count.Load() >= int64(n)
}

func TestNoInterruptionBreaksAnOperation(t *testing.T) {
	const starved = "I/O error with one descriptor"
	kill := func(r *rig) error { r.disk.Kill(); return vfs.ErrKilled }
	faults := []struct {
		name   string
		strike func(*rig) error
		after  func(r *rig, seed int)
	}{
		{"power cut", kill, func(r *rig, _ int) { r.powerCut() }},
		{"kill", kill, func(r *rig, _ int) { r.kill() }},
		{"I/O error", func(*rig) error { return syscall.EIO }, func(r *rig, _ int) { r.powerCut() }},
		{"I/O error, then a restart and a power cut", func(*rig) error { return syscall.EIO }, func(r *rig, _ int) {
			r.kill()
			r.start()
			must(r.t, r.flush(false))
			r.powerCut()
		}},
		{starved, func(*rig) error { return syscall.EIO }, func(r *rig, _ int) { r.powerCut() }},
		{"no space, then a clean stop", func(*rig) error { return syscall.ENOSPC }, func(r *rig, _ int) {
			_ = r.m.Close(7) // which fails if the log went offline
			r.powerCut()
		}},
		{"kill, then power cut in recovery", kill, func(r *rig, seed int) {
			r.kill()
			r.interrupt(12+seed*7%30, func() error { return kill(r) }, func() { _ = r.open() })
			r.powerCut()
		}},
	}
	for name, c := range crashCases() {
		for i, fault := range faults {
			t.Run(name+"/"+fault.name, func(t *testing.T) {
				for n, more := 1+2*i%stride, true; more && !t.Failed(); n += stride {
					testkit.Bubble(t, func(t *testing.T) {
						defer func() {
							if t.Failed() {
								t.Logf("interrupted at file operation %d", n)
							}
						}()
						r := newRig(t, uint64(n), c.properties...)
						if fault.name == starved {
							r.starve()
						}
						c.prepare(r)
						before, settings := r.records(), r.settings
						var err error
						more = r.interrupt(n, func() error { return fault.strike(r) }, func() { err = c.operate(r) })
						if !more {
							must(t, err)
						}
						r.settings = settings
						fault.after(r, n)
						r.start()
						must(t, r.Err())
						equalList(t, "missing logs", r.vanished)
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
	for _, s := range r.segments {
		bases = append(bases, s.Base())
	}
	equalList(r.t, "data files", r.bases(segment.LogSuffix), bases...)
	equalList(r.t, "cleaned files", r.bases(segment.CleanedSuffix))
	for _, b := range r.batches() {
		found := record.Batch(r.readBytes(b.LastOffset(), 1, ToEnd))
		equal(r.t, "the batch that an offset leads to", found.BaseOffset(), b.BaseOffset())
	}
	r.fill(1)
	must(r.t, r.Sync(math.MaxInt64))
	want := r.records()
	r.powerCut()
	r.start()
	equal(r.t, "the log after another power cut", r.records(), want)
}

func TestAKillLosesNothingAndABackgroundSyncFollows(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5)
		r.kill()
		r.start()
		time.Sleep(checkpointAge + 2*sweepInterval)
		r.powerCut()
		r.start()
		equal(t, "the end", r.Offsets().End, 5)
	})
}
