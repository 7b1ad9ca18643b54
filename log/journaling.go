package log

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// tokenName is the name of the empty file that gives a log its token in the journal.
const tokenName = "ottla.token-%016x"

// journalState is what of a log its directory's journal has. Under ottla.durability=disk every append
// is either in the journal or is a gap, and the log has its own files synced while it has a gap.
//
// Entries count only while the log's directory has their token. So the first append under a token is
// a gap, whose sync makes the token durable. And before a truncation, the log syncs its own files and
// durably gives the token up: no entry from before can come back.
type journalState struct {
	token journal.Token // changes under the writing lock as well
	// namesPending makes the next append a gap, because a recovery will need a name that may not be synced.
	namesPending bool
	tokenEnd     int64 // the token is durable once the log's own files are synced up to here

	gapEnd int64 // the end of the last append that the journal does not vouch for
	end    int64 // of the last append that the journal has synced

	// unreplayed means that the log is offline, and that the journal may have records which its files lack.
	unreplayed bool
}

func (p *place) tokenFile(token journal.Token) string {
	return p.file(fmt.Sprintf(tokenName, uint64(token)))
}

func parseToken(name string) (token journal.Token, ok bool) {
	_, err := fmt.Sscanf(name, tokenName, &token)
	return token, err == nil && token != 0 && fmt.Sprintf(tokenName, uint64(token)) == name
}

// takeToken needs the writing lock.
func (l *Log) takeToken() error {
	p := l.place.Load()
	token := journal.Token(max(1, p.dir.Random.Uint64()))
	file, err := p.dir.FS.OpenFile(p.tokenFile(token), os.O_WRONLY|os.O_CREATE)
	if err == nil {
		err = file.Close()
	}
	if err != nil {
		return l.check(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncs.nameChanges++
	l.journal.adopt(token)
	return nil
}

// adopt takes a token that is not known to be durable.
func (j *journalState) adopt(token journal.Token) {
	j.token, j.namesPending, j.tokenEnd = token, true, math.MaxInt64
}

func (l *Log) noteUnsyncedName() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal.namesPending = true
}

// giveUpToken makes the log's own files all that a recovery goes by. The caller holds the writing lock.
func (l *Log) giveUpToken() error {
	token, p := l.journal.token, l.place.Load()
	if token == 0 {
		return nil
	}
	if err := l.syncWithNames(math.MaxInt64); err != nil {
		return err
	}
	if err := p.dir.FS.Remove(p.tokenFile(token)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return l.check(err)
	}
	l.mu.Lock()
	l.journal = journalState{}
	l.mu.Unlock()
	return l.fail(p.syncNames())
}

// journalEntryLocked accounts for the append that has just brought the log to its end. It returns the
// entry without its place and data, or the zero Entry if the append is not for the journal.
func (l *Log) journalEntryLocked() journal.Entry {
	j, end := &l.journal, l.offsets.end
	if !l.settings.Durable || j.token == 0 {
		j.gapEnd = end
		return journal.Entry{}
	}
	if j.namesPending {
		j.namesPending, j.gapEnd, j.tokenEnd = false, end, min(j.tokenEnd, end)
		return journal.Entry{}
	}
	if l.syncs.end < j.gapEnd {
		return journal.Entry{Token: j.token, Kind: journal.BatchesAfterGap, End: end}
	}
	return journal.Entry{Token: j.token, Kind: journal.Batches, End: end}
}

func (l *Log) appendToJournal(j *journal.Journal, entry journal.Entry, failures int64) {
	if listener := (journalListener{l}); !j.Append(entry, failures, listener) {
		listener.Failed(entry.Token, entry.End)
	}
}

// markInJournalLocked tells a later recovery how far the log's own files are synced, unless the
// checkpoint does.
func (l *Log) markInJournalLocked() {
	j := &l.journal
	if j.token == 0 || l.syncs.end < j.tokenEnd || l.unsaved.bytes == 0 || l.status.err != nil {
		return
	}
	if !l.place.Load().dir.Journal.Mark(j.token, l.syncs.end) {
		l.noteSyncedBytesLocked()
	}
}

// A journalListener is a log as a [journal.Listener].
type journalListener struct{ *Log }

func (l journalListener) Synced(token journal.Token, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token == l.journal.token && end > l.journal.end {
		l.journal.end = end
		l.announceSyncedLocked()
	}
}

func (l journalListener) Failed(token journal.Token, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token == l.journal.token {
		l.journal.gapEnd = max(l.journal.gapEnd, end)
		l.syncs.done.Broadcast()
		l.requestSyncLocked()
	}
}

// NeedsJournal reports that the journal may have the only durable copy of some of the log's records.
func (h Handle) NeedsJournal() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.journal.unreplayed ||
		h.journal.token != 0 && (h.syncs.end < h.offsets.end || h.status.health == DiskFailed)
}

// WriteOut prepares for LeaveJournal without holding up the journal: see [segment.Segment.WriteOut].
func (h Handle) WriteOut() {
	h.mu.Lock()
	var segments []*segment.Segment
	if h.status.err == nil {
		segments = h.segments.from(h.syncs.end)
	}
	h.mu.Unlock()
	for _, s := range segments {
		s.WriteOut()
	}
}

// LeaveJournal puts all that the log has appended so far on disk in its own files. It fails for a log
// whose disk has failed: that needs the journal's copy at the next start.
func (h Handle) LeaveJournal() error {
	h.mu.Lock()
	err := h.syncLocked(h.offsets.end, 0)
	h.mu.Unlock()
	if err == nil {
		return nil
	}
	h.maintenance.Lock() // so that it stays open
	defer h.maintenance.Unlock()
	h.mu.Lock()
	intact, segments := h.status.health.Repairable() && !h.journal.unreplayed, h.segments.all
	h.mu.Unlock()
	if !intact {
		return err
	}
	return errors.Join(syncSegments(segments), h.place.Load().syncNames())
}

// RenewMark has the journal note again how far the log is synced, after older notes were released.
func (h Handle) RenewMark() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.markInJournalLocked()
}
