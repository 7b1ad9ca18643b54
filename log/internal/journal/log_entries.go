package journal

import "sync"

// maxRunBytes is how much of a log is read from the journal and written back at a time.
const maxRunBytes = 256 << 10

// LogEntries is what the journal held for one log when it was opened. The zero value has no entries. It
// must not be used once the journal's files have been released.
type LogEntries struct {
	// Writes are in the order of their offsets. There may be holes between them, where an append was not
	// journaled.
	Writes []Write
	// FilesSynced is the offset up to which the log's own files are known to be synced, or 0.
	FilesSynced int64

	ring          *ring
	synced        int64
	maybeUnsynced bool // some of its entries may be only in the page cache
}

// A Write says where an append belongs in its log, and where the journal has its bytes.
type Write struct {
	End      int64 // the log's end offset after it
	Segment  int64
	Position int64
	Length   int64

	file int
	at   int64
}

func (t *LogEntries) add(e Entry, file int, at int64) {
	if e.Kind == SyncNote {
		t.FilesSynced = max(t.FilesSynced, e.End)
		return
	}
	if e.Kind == Batches {
		t.synced = max(t.synced, e.End)
	}
	t.Writes = append(t.Writes, Write{
		End: e.End, Segment: e.Segment, Position: e.Position, Length: int64(len(e.Data)), file: file, at: at,
	})
}

// Empty reports that the journal had no entry.
func (t *LogEntries) Empty() bool { return len(t.Writes) == 0 && t.FilesSynced == 0 }

// Synced is the offset up to which the log is known to be durable, in its files or in the journal, or 0.
func (t *LogEntries) Synced() int64 {
	if t.maybeUnsynced {
		return t.FilesSynced
	}
	return max(t.synced, t.FilesSynced)
}

// Read returns the bytes of writes[0], joined with those of the following writes that adjoin it in the same
// segment, up to about maxRunBytes. n is the number of writes that it has read.
func (t *LogEntries) Read(writes []Write) (data []byte, n int, err error) {
	first := writes[0]
	var in openFile
	defer in.close()
	for _, w := range writes {
		if w.Segment != first.Segment || w.Position != first.Position+int64(len(data)) || len(data) >= maxRunBytes {
			break
		}
		data = append(data, make([]byte, w.Length)...)
		if err := in.readAt(t.ring, w.file, data[int64(len(data))-w.Length:], w.at); err != nil {
			return nil, 0, err
		}
		n++
	}
	return data, n, nil
}

// entriesByLog holds the entries of the logs that have not been recovered yet.
type entriesByLog struct {
	mu      sync.Mutex
	byToken map[Token]*LogEntries
}

func (t *entriesByLog) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byToken = nil
}

// EntriesFor returns the entries that an earlier process has left for a token.
func (j *Journal) EntriesFor(token Token) *LogEntries {
	j.loaded.mu.Lock()
	defer j.loaded.mu.Unlock()
	if t := j.loaded.byToken[token]; t != nil {
		return t
	}
	return new(LogEntries)
}

// Forget frees the entries of a log that has been recovered.
func (j *Journal) Forget(token Token) {
	j.loaded.mu.Lock()
	defer j.loaded.mu.Unlock()
	delete(j.loaded.byToken, token)
}
