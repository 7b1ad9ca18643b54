package log

import "github.com/ottla-dev/ottla/protocol/record"

// maxMarkersSkipped bounds the reads of one TimestampFrom.
const maxMarkersSkipped = 32

// TimestampFrom returns the greatest timestamp of the first committed batch of records that a
// consumer at offset has yet to read. It reads only headers. Transaction markers do not count, since
// no consumer is handed them, unless there are very many in a row.
func (l *Log) TimestampFrom(offset int64) (timestamp int64, found bool, err error) {
	header := make(record.Batch, record.HeaderSize)
	for skipped := 0; ; skipped++ {
		r, err := l.Read(offset, 0, ToHighWatermark, AtLeastOneBatch)
		if err != nil || r.Length == 0 {
			return 0, false, err
		}
		err = r.ReadAt(header, r.Position)
		intact := r.Intact()
		r.Release()
		switch {
		case !intact:
			return 0, false, ErrOutOfRange
		case err != nil:
			return 0, false, err
		case header.Count() > 0 && !header.IsControl(), skipped == maxMarkersSkipped:
			return header.MaxTimestamp(), true, nil
		}
		offset = header.LastOffset() + 1
	}
}
