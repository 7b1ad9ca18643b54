package record

import "math"

// A fastPath speeds up the validation of a produced batch. It skips the records that are obviously valid,
// in less than half the time that a cursor takes to read them. It never refuses a record. It stops at any
// that is unusual or invalid, and checkRecords reads that one with the cursor.
//
// It must never skip a record that the cursor or the [Rules] would refuse.
type fastPath struct {
	maxTimestampDelta int // negative to skip nothing
	maxLength         int // of a record
	needsKey          bool
}

func newFastPath(b Batch, rules *Rules, earliest, latest int64) fastPath {
	base := b.int64(baseTimestampAt)
	if b.IsLogAppendTime() || base < max(earliest, 0) || base > latest {
		return fastPath{maxTimestampDelta: -1}
	}
	f := fastPath{
		maxTimestampDelta: int(min(latest-base, math.MaxInt32)), maxLength: math.MaxInt, needsKey: rules.RequireKeys,
	}
	if rules.MaxInflatedRecord > 0 {
		f.maxLength = rules.MaxInflatedRecord
	}
	return f
}

// skipValid advances c past the records that are obviously valid. It returns their greatest timestamp, or
// NoTimestamp if there were none.
func (f fastPath) skipValid(c *cursor) int64 {
	// The loop stays this far from the end of data. A record's first four varints, or any single one, can
	// then be read without checking for the end.
	const slack = 16
	data, start, index, newest := c.data, c.at, int(c.read), -1
	for ; index < int(c.count) && start < len(data)-slack; index++ {
		length, at := zigzag(data, start)
		end := at + length>>1
		timestampDelta, at := zigzag(data, at+1)
		offsetDelta, at := zigzag(data, at)
		if (length|timestampDelta)&negative != 0 || offsetDelta != index<<1 ||
			end > len(data)-slack || length>>1 > f.maxLength || timestampDelta>>1 > f.maxTimestampDelta {
			break
		}
		key, at := zigzag(data, at)
		at += key >> 1
		if key&negative != 0 && (key != null || f.needsKey) || at >= end {
			break
		}
		value, at := zigzag(data, at)
		at += value >> 1
		if value&negative != 0 && value != null || at >= end {
			break
		}
		if (at+1 != end || data[at] != 0) && !validHeaders(data, at, end) {
			break
		}
		start = end
		newest = max(newest, timestampDelta>>1)
	}
	c.at, c.read = start, int32(index)
	if newest < 0 {
		return NoTimestamp
	}
	return c.baseTimestamp + int64(newest)
}

// validHeaders reports whether data[at:end] is exactly a record's headers. data must extend beyond end.
func validHeaders(data []byte, at, end int) bool {
	count, at := zigzag(data, at)
	for ; count > null && at < end; count -= 2 {
		var key, value int
		key, at = zigzag(data, at)
		at += key >> 1
		if key&negative != 0 || at >= end {
			return false
		}
		value, at = zigzag(data, at)
		at += value >> 1
		if value&negative != 0 && value != null {
			return false
		}
	}
	return count == 0 && at == end
}

// The fast path leaves varints in zigzag form. There a number n >= 0 is 2n, and a negative number is odd.
const (
	negative = 1 // the bit that is set in a negative number
	null     = 1 // the length -1
	tooLong  = 3 // -2, which is not valid for the fast path in any field
)

// zigzag reads a varint of one or two bytes, and returns it in zigzag form. For a longer one it returns
// tooLong.
func zigzag(data []byte, at int) (value, next int) {
	low := int(data[at])
	if low < 0x80 {
		return low, at + 1
	}
	if high := int(data[at+1]); high < 0x80 {
		return low - 0x80 + high<<7, at + 2
	}
	return tooLong, at
}
