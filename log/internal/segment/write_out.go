package segment

// A sync gives the disk all of a file's new data at once, and the journal's next write waits behind it.
// So a large backlog is first written out in pieces, between which the disk is free for others.
const (
	writeOutPiece = 1 << 20
	// writeOutBeforeSync is the backlog from which a sync does that by itself.
	writeOutBeforeSync = 4 * writeOutPiece
)

// WriteOut sends the batches that are not synced to the disk, one piece at a time. It makes nothing
// durable. A failure is kept, and fails the next sync.
func (s *Segment) WriteOut() { s.data.writeOut(1) }

// writeOut does nothing if fewer than minBytes are unsynced.
func (f *file) writeOut(minBytes int64) {
	f.mu.Lock()
	backlog := f.written
	f.mu.Unlock()
	if backlog.to-backlog.from < minBytes {
		return
	}
	for position := backlog.from; position < backlog.to; position += writeOutPiece {
		ok := f.writeOutPiece(position, min(writeOutPiece, backlog.to-position))
		if !ok {
			return
		}
	}
}

// writeOutPiece reports false if it has failed, or if the file is closed. It opens none, since that
// could push another out of the cache.
func (f *file) writeOutPiece(position, length int64) bool {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	fd := f.fd
	if fd == nil || f.retired || f.failure != nil {
		f.mu.Unlock()
		return false
	}
	f.users++
	f.mu.Unlock()
	defer f.release()

	err := fd.WriteOut(position, length)
	if err != nil {
		f.mu.Lock()
		f.failure = &SyncError{Err: err}
		f.mu.Unlock()
	}
	return err == nil
}
