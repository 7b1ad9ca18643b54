package record

// Filter returns the batch with only the records that keep accepts, for compaction. It calls keep once
// for each record, in order.
//
// The result has the same base and last offset, epochs, producer, sequences and flags, and its records
// keep their offsets and timestamps. If none is kept it is a bare header with Count 0. If nothing changes
// it is b itself; otherwise it is newly allocated.
//
// If a tombstone or a marker is kept, deleteHorizon becomes the batch's delete horizon. If deleteHorizon
// is [NoTimestamp], the batch keeps any that it has.
//
// A batch that fails [Batch.Verify] is refused, so damage never gets a fresh checksum.
func (b Batch) Filter(deleteHorizon int64, keep func(Record) bool) (Batch, error) {
	return b.FilterAt(Levels{}, deleteHorizon, keep)
}

// FilterAt is [Batch.Filter] that compresses a changed batch at the given levels.
func (b Batch) FilterAt(levels Levels, deleteHorizon int64, keep func(Record) bool) (Batch, error) {
	if err := b.Verify(); err != nil {
		return nil, err
	}
	var filtered Batch
	err := b.withPlain(func(plain []byte) (err error) {
		filtered, err = b.filter(plain, levels, deleteHorizon, keep)
		return err
	})
	return filtered, err
}

func (b Batch) filter(plain []byte, levels Levels, deleteHorizon int64, keep func(Record) bool) (Batch, error) {
	// The delete horizon is stored as the base timestamp, which every record's timestamp is relative to.
	// So a first pass decides what to keep, and a second one writes.
	kept := make([]bool, 0, 512)
	dropped, expires := false, false
	var r Record
	c := b.cursor(plain)
	for c.next(&r) {
		ok := keep(r)
		kept = append(kept, ok)
		dropped = dropped || !ok
		expires = expires || ok && (r.Value == nil || b.IsControl())
	}
	if err := c.err(); err != nil {
		return nil, err
	}

	var d draft
	d.baseTimestamp, d.hasHorizon = b.DeleteHorizon()
	if expires && deleteHorizon != NoTimestamp {
		d.baseTimestamp, d.hasHorizon = deleteHorizon, true
	} else if !dropped {
		return b, nil
	}
	for c = b.cursor(plain); c.next(&r); {
		if kept[c.read-1] {
			d.add(int32(r.Offset-b.BaseOffset()), r.Timestamp, r.body)
		}
	}
	return d.finish(b, b.Codec(), levels), nil
}
