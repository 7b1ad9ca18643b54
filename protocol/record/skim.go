package record

import "math"

// A skimmer passes over the records of a produced batch that are plainly in order, for less than
// half of what a cursor takes to read them. It refuses nothing: where it stops, the cursor goes on.
type skimmer struct {
	latest   int // the greatest timestamp delta; negative to pass nothing
	longest  int
	needsKey bool
}

func newSkimmer(b Batch, rules *Rules, earliest, latest int64) skimmer {
	base := b.int64(baseTimestampAt)
	if b.IsLogAppendTime() || base < max(earliest, 0) || base > latest {
		return skimmer{latest: -1}
	}
	s := skimmer{int(min(latest-base, math.MaxInt32)), math.MaxInt, rules.RequireKeys}
	if rules.MaxInflatedRecord > 0 {
		s.longest = rules.MaxInflatedRecord
	}
	return s
}

// skim advances c, and returns the greatest timestamp that it passed, or NoTimestamp.
func (s skimmer) skim(c *cursor) int64 {
	// So that a record's first four varints, or any one, can be read without a look at the end.
	const slack = 16
	data, start, index, newest := c.data, c.at, int(c.read), -1
	for ; index < int(c.count) && start < len(data)-slack; index++ {
		length, at := zigzag(data, start)
		end := at + length>>1
		timestampDelta, at := zigzag(data, at+1)
		offsetDelta, at := zigzag(data, at)
		if (length|timestampDelta)&negative != 0 || offsetDelta != index<<1 ||
			end > len(data)-slack || length>>1 > s.longest || timestampDelta>>1 > s.latest {
			break
		}
		key, at := zigzag(data, at)
		at += key >> 1
		if key&negative != 0 && (key != null || s.needsKey) || at >= end {
			break
		}
		value, at := zigzag(data, at)
		at += value >> 1
		if value&negative != 0 && value != null || at >= end {
			break
		}
		if (at+1 != end || data[at] != 0) && !soundHeaders(data, at, end) {
			break
		}
		start, newest = end, max(newest, timestampDelta>>1)
	}
	c.at, c.read = start, int32(index)
	if newest < 0 {
		return NoTimestamp
	}
	return c.baseTimestamp + int64(newest)
}

// soundHeaders reports whether data[at:end] is a record's headers. data goes on beyond end.
func soundHeaders(data []byte, at, end int) bool {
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

// In zigzag form, which a skimmer saves itself decoding, a number that is not negative is doubled.
const (
	negative = 1 // a bit
	null     = 1 // the length -1
	tooLong  = 3 // -2, which the skimmer stops at in any field
)

// zigzag reads a varint of one or two bytes.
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
