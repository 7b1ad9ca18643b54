package journal

import "sync"

// maxRunBytes is how much of a log is read from the journal and written back at a time.
const maxRunBytes = 256 << 10

// A Trace is what the journal held about one log when it was opened. The zero value is that of a log
// with no entries. It must not be used once the journal's files have been released.
type Trace struct {
	// Writes are in the order of their offsets. One may not begin where the one before ends.
	Writes []Write
	// FilesSynced is the offset up to which the log's own files are known to be synced, or 0.
	FilesSynced int64

	ring    *ring
	synced  int64
	doubted bool // some of its entries may be only in the page cache
}

// A Write is where an append belongs, and where the journal has it.
type Write struct {
	End      int64 // the log's end offset after it
	Segment  int64
	Position int64
	Length   int64

	file int
	at   int64
}

func (t *Trace) add(e Entry, file int, at int64) {
	if e.Kind == Mark {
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
func (t *Trace) Empty() bool { return len(t.Writes) == 0 && t.FilesSynced == 0 }

// Synced is the offset up to which the log is known to be durable, in its files or in the journal, or 0.
func (t *Trace) Synced() int64 {
	if t.doubted {
		return t.FilesSynced
	}
	return max(t.synced, t.FilesSynced)
}

// Read returns the bytes of the first of writes, and of as many after it as adjoin in the same
// segment and are worth one write. n says how many that is.
func (t *Trace) Read(writes []Write) (data []byte, n int, err error) {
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

// traces are those that no log has finished with.
type traces struct {
	mu      sync.Mutex
	byToken map[Token]*Trace
}

func (t *traces) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byToken = nil
}

// Trace returns what an earlier process has left for a token.
func (j *Journal) Trace(token Token) *Trace {
	j.traces.mu.Lock()
	defer j.traces.mu.Unlock()
	if t := j.traces.byToken[token]; t != nil {
		return t
	}
	return new(Trace)
}

// Forget frees the trace of a log that has been recovered.
func (j *Journal) Forget(token Token) {
	j.traces.mu.Lock()
	defer j.traces.mu.Unlock()
	delete(j.traces.byToken, token)
}
