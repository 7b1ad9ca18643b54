package log

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// tokenName is the name of the empty file that holds a log's token: see journalState.
const tokenName = tokenPrefix + "%016x"

const tokenPrefix = "ottla.token-"

// journalState tracks which of a log's appends the journal of its log directory has.
//
// Under ottla.durability=disk an append is either journaled or unjournaled. It is unjournaled if it is
// large, if the journal is full or has failed, or if it needs a sync of the partition's directory. The log
// then has its own segments synced. Offsets.Synced does not pass an unjournaled append before that sync has
// ended, however far the journal has got.
//
// Journal entries name their log by a token. This is a random number, stored as the name of an empty file
// in the partition's directory. A recovery replays only the entries whose token it finds there. Two rules
// follow:
//
//   - The first append under a new token is unjournaled. Its sync makes the token's file durable, so no
//     acknowledged append depends on a token that a power cut could take.
//   - Before a truncation or a reset, the log syncs its segments and durably removes the token's file. So
//     no older entry can bring truncated records back. The next append creates a new token.
//
// A log that is deleted and created again, or moved to another directory, starts without a token too.
type journalState struct {
	token journal.Token // 0 if there is none; changed with the writing lock held too
	// needsDirSync makes the next append unjournaled. A recovery will need a file, such as the token's,
	// whose directory entry may not be durable yet.
	needsDirSync   bool
	tokenDurableAt int64 // the token's file is durable once the segments are synced up to here

	unjournaledEnd int64 // the end offset of the last unjournaled append
	end            int64 // the end offset of the last append that the journal has synced

	// unreplayed means that the log is offline, and that the journal may have records which its files lack.
	unreplayed bool
}

func (p *partitionDir) tokenFile(token journal.Token) string {
	return p.file(fmt.Sprintf(tokenName, uint64(token)))
}

func parseToken(name string) (token journal.Token, ok bool) {
	if !strings.HasPrefix(name, tokenPrefix) { // a start asks about every file, and Sscanf is slow
		return 0, false
	}
	_, err := fmt.Sscanf(name, tokenName, &token)
	return token, err == nil && token != 0 && fmt.Sprintf(tokenName, uint64(token)) == name
}

// createToken gives the log a new token, without a sync. The caller holds the writing lock.
func (l *Log) createToken() error {
	p := l.partitionDir.Load()
	token := journal.Token(max(1, p.logDir.Random.Uint64()))
	file, err := p.logDir.FS.OpenFile(p.tokenFile(token), os.O_WRONLY|os.O_CREATE)
	if err == nil {
		err = file.Close()
	}
	if err != nil {
		return l.failUnlessExhausted(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncs.dirChanges++
	l.journal.setUnsyncedToken(token)
	return nil
}

// setUnsyncedToken sets a token whose file is not known to be durable.
func (j *journalState) setUnsyncedToken(token journal.Token) {
	j.token = token
	j.needsDirSync = true
	j.tokenDurableAt = math.MaxInt64
}

// requireDirSync makes the next append unjournaled, so that it waits for a sync of the directory.
func (l *Log) requireDirSync() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal.needsDirSync = true
}

// dropToken syncs the segments and durably removes the token, so that no recovery replays the log's earlier
// journal entries. The caller holds the writing lock.
func (l *Log) dropToken() error {
	token, p := l.journal.token, l.partitionDir.Load()
	if token == 0 {
		return nil
	}
	if err := l.syncWithDir(math.MaxInt64); err != nil {
		return err
	}
	if err := p.logDir.FS.Remove(p.tokenFile(token)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return l.failUnlessExhausted(err)
	}
	l.mu.Lock()
	l.journal = journalState{}
	l.mu.Unlock()
	return l.fail(p.syncDir())
}

// journalEntryLocked decides whether the append that has just been applied is journaled. If so it returns
// the entry, to which the caller adds the segment, the position and the data. Otherwise it returns the zero
// Entry.
func (l *Log) journalEntryLocked() journal.Entry {
	j, end := &l.journal, l.offsets.end
	if !l.settings.Durable || j.token == 0 {
		j.unjournaledEnd = end
		return journal.Entry{}
	}
	if j.needsDirSync {
		j.needsDirSync = false
		j.unjournaledEnd = end
		j.tokenDurableAt = min(j.tokenDurableAt, end)
		return journal.Entry{}
	}
	if l.syncs.end < j.unjournaledEnd {
		return journal.Entry{Token: j.token, Kind: journal.BatchesAfterUnsynced, End: end}
	}
	return journal.Entry{Token: j.token, Kind: journal.Batches, End: end}
}

// appendToJournal hands an entry to the journal. If the journal refuses it, the append becomes unjournaled.
func (l *Log) appendToJournal(j *journal.Journal, entry journal.Entry, failures int64) {
	listener := journalListener{l}
	accepted := j.Append(entry, failures, listener)
	if !accepted {
		listener.Failed(entry.Token, entry.End)
	}
}

// noteSyncInJournalLocked records in the journal how far the segments are synced, so that a recovery does
// not take damage below that offset for a torn write. No note is needed if the checkpoint covers the whole
// log. If the journal refuses the note, the next checkpoint is brought forward instead.
func (l *Log) noteSyncInJournalLocked() {
	j := &l.journal
	if j.token == 0 || l.syncs.end < j.tokenDurableAt || l.unsaved.bytes == 0 || l.status.err != nil {
		return
	}
	accepted := l.partitionDir.Load().logDir.Journal.NoteSynced(j.token, l.syncs.end)
	if !accepted {
		l.noteSyncedBytesLocked()
	}
}

// A journalListener is a log as a [journal.Listener].
type journalListener struct{ *Log }

// Synced ignores an entry whose token the log has dropped since.
func (l journalListener) Synced(token journal.Token, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token == l.journal.token && end > l.journal.end {
		l.journal.end = end
		l.announceSyncedLocked()
	}
}

// Failed makes the append unjournaled, and requests a sync of the segments.
func (l journalListener) Failed(token journal.Token, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token == l.journal.token {
		l.journal.unjournaledEnd = max(l.journal.unjournaledEnd, end)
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

// WriteOut sends the unsynced batches to the disk in pieces, so that the sync in LeaveJournal is short and
// does not delay the journal's writes. See [segment.Segment.WriteOut].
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

// LeaveJournal syncs all that the log has appended so far in its own segments, so that the journal's copy
// may be overwritten. It fails for a log whose disk has failed, which needs that copy at the next start.
func (h Handle) LeaveJournal() error {
	h.mu.Lock()
	err := h.syncLocked(h.offsets.end, 0)
	h.mu.Unlock()
	if err == nil {
		return nil
	}
	// A log that is offline but repairable can still sync its files. The lock keeps it from being closed.
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	intact, segments := h.status.health.Repairable() && !h.journal.unreplayed, h.segments.all
	h.mu.Unlock()
	if !intact {
		return err
	}
	return errors.Join(syncSegments(segments), h.partitionDir.Load().syncDir())
}

// RenewSyncNote records again in the journal how far the segments are synced. The store calls it after it
// has released journal files, which may have held the last such note.
func (h Handle) RenewSyncNote() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.noteSyncInJournalLocked()
}
