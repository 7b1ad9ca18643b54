package log

import "github.com/ottla-dev/ottla/protocol/record"

// maxMarkersSkipped bounds the reads of one TimestampFrom.
const maxMarkersSkipped = 32

// TimestampFrom returns the greatest timestamp in the first batch below the high watermark that a consumer
// at offset has yet to read. It reads only headers. It skips up to maxMarkersSkipped markers and empty
// batches, since consumers are not handed those.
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
