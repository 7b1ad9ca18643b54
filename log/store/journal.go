package store

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/journal"
)

const (
	// journalShare limits the journal to 1/32 of its volume.
	journalShare = 32
	// writeOutLogs is how many logs are written out at once before the journal's files are reused.
	writeOutLogs = 2
)

// openJournal must be called before any log of the directory is recovered.
func (d *directory) openJournal() (damaged bool, err error) {
	bytes := d.Config.JournalBytes
	if total, _, err := d.FS.Usage(d.Path); err == nil {
		bytes = min(bytes, total/journalShare)
	}
	opened, damaged, err := journal.Open(journal.Options{
		FS: d.FS, Dir: d.Path, Bytes: bytes, Random: d.Random,
		HasRoom: d.hasRoomForJournal, OnFilled: d.journalFilled.Notify, OnError: d.noteJournalError,
	})
	if err != nil {
		return false, err
	}
	d.Journal = opened
	if damaged {
		d.Logger.Error("the journal is damaged, so after a power cut the logs may lack their latest records: "+
			"check the disk", "dir", d.Path)
	}
	return damaged, nil
}

// hasRoomForJournal reports whether the journal can grow without using the disk's reserve. Logs can do
// without the journal, so it gets none of that.
func (d *directory) hasRoomForJournal(bytes int64) bool {
	u, measured := d.checkSpace()
	return !measured || log.ForRecords.Fits(0, u.Total, u.Usable-bytes)
}

func (d *directory) noteJournalError(err error) {
	if errors.Is(err, journal.ErrFull) {
		return // the metrics show this
	}
	d.probe()
	d.logLimits.journal.Do(func() {
		d.Logger.Warn("cannot write the journal, so logs sync their own files", "dir", d.Path, "err", err)
	})
}

// startJournal starts the goroutines that make appends durable: the sync workers, and those that write and
// release the journal.
func (d *directory) startJournal(ctx context.Context) {
	for range syncWorkers {
		d.work.Go(d.serveSyncs)
	}
	if d.Journal == nil {
		return
	}
	for range journal.Writers {
		d.work.Go(d.Journal.Serve)
	}
	context.AfterFunc(ctx, d.Journal.Stop)
	d.work.Go(func() { repeat(ctx, sweepInterval, nil, d.Journal.Tick) })
	d.work.Go(func() {
		repeat(ctx, sweepInterval, d.journalFilled, func() {
			if err := d.releaseJournal(ctx); err != nil && ctx.Err() == nil {
				d.logLimits.journal.Do(func() {
					d.Logger.Warn("the journal cannot be reused yet, which may slow writes down", "dir", d.Path, "err", err)
				})
			}
		})
	})
}

// releaseJournal syncs the logs that have records in the journal's filled files, and then frees those.
func (d *directory) releaseJournal(ctx context.Context) error {
	files := d.Journal.Due()
	if len(files) == 0 || d.Err() != nil {
		return nil
	}
	logs := d.logs()
	needing := slices.DeleteFunc(slices.Clone(logs), func(h log.Handle) bool { return !h.NeedsJournal() })
	if err := writeOut(ctx, needing); err != nil {
		return err
	}
	_, rest := d.syncVolume(needing)
	if err := inParallel(rest, log.Handle.LeaveJournal); err != nil {
		return err
	}
	if err := d.Journal.Release(files); err != nil {
		d.probe()
		return err
	}
	for _, h := range logs {
		h.RenewSyncNote()
	}
	return nil
}

// writeOut sends the logs' unsynced batches to the disk. It works on few logs at a time, so that the
// journal's writes are not delayed for long.
func writeOut(ctx context.Context, logs []log.Handle) error {
	var group errgroup.Group
	group.SetLimit(writeOutLogs)
	for _, h := range logs {
		group.Go(func() error {
			if ctx.Err() == nil {
				h.WriteOut()
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// closeJournal is called after the directory's logs are closed. It removes the journal unless a log may
// still need it.
func (d *directory) closeJournal() error {
	d.closeVolume()
	if d.Journal == nil {
		return nil
	}
	d.Journal.Close()
	if d.Err() != nil || slices.ContainsFunc(d.logs(), log.Handle.NeedsJournal) {
		return nil
	}
	return d.Journal.Remove()
}

// JournalStats are the counters of one directory's journal.
type JournalStats = journal.Stats

// JournalStats returns zeros for a directory that had failed at the start.
func (s *Store) JournalStats(dir string) JournalStats {
	if d := dirAt(s.dirs, dir); d != nil && d.Journal != nil {
		return d.Journal.Stats()
	}
	return JournalStats{}
}
