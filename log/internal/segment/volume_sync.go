package segment

// A VolumeSync records which writes to a data file a sync of the whole volume is about to cover.
type VolumeSync struct {
	file    *file
	changes uint64
	end     int64 // the position at which those writes end
}

// BeginVolumeSync is called before the volume is synced. It returns false if a sync of the segment has
// failed, since no later sync can make up for that.
func (s *Segment) BeginVolumeSync() (VolumeSync, bool) {
	f := s.data
	f.mu.Lock()
	defer f.mu.Unlock()
	return VolumeSync{file: f, changes: f.changes, end: f.written.to}, f.failure == nil
}

// Done records that the sync of the volume has succeeded. It must not be called if the segment was
// truncated meanwhile.
func (v VolumeSync) Done() {
	f := v.file
	f.mu.Lock()
	defer f.mu.Unlock()
	f.synced = max(f.synced, v.changes)
	f.written.from, f.closedUnsynced.from = max(f.written.from, v.end), max(f.closedUnsynced.from, v.end)
}
