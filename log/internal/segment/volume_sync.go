package segment

// A VolumeSync is what of a segment's data a sync of its whole volume is about to cover.
type VolumeSync struct {
	file    *file
	changes uint64
	end     int64 // of what has been written
}

// BeginVolumeSync reports false if a sync of the segment has failed, which no later one makes good.
func (s *Segment) BeginVolumeSync() (VolumeSync, bool) {
	f := s.data
	f.mu.Lock()
	defer f.mu.Unlock()
	return VolumeSync{file: f, changes: f.changes, end: f.written.to}, f.failure == nil
}

// Done follows the sync of the volume, unless the segment was truncated meanwhile.
func (v VolumeSync) Done() {
	f := v.file
	f.mu.Lock()
	defer f.mu.Unlock()
	f.synced = max(f.synced, v.changes)
	f.written.from, f.doubted.from = max(f.written.from, v.end), max(f.doubted.from, v.end)
}
