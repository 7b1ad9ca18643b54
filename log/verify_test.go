package log_test

import (
	"bytes"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// consume reads as a consumer does, and returns the whole batches that it gets before any error.
func (r *rig) consume(offset int64, maxBytes int) (got []byte, err error) {
	for offset < r.Offsets().End {
		found, err := r.Read(offset, maxBytes, ToHighWatermark, AtLeastOneBatch)
		if err != nil {
			return got, err
		} else if found.Length == 0 {
			r.T.Fatalf("the consumer is stuck at %d", offset)
		}
		for b, rest, end := record.Next(BytesOf(r.T, found)); end == nil; b, rest, end = record.Next(rest) {
			got, offset = append(got, b...), b.LastOffset()+1
		}
	}
	return got, nil
}

// copyBatches gives the log a batch of 128 bytes and two records at each offset. With that size, one
// bit of a length leads to a later batch.
func (r *rig) copyBatches(offsets ...int64) {
	for _, offset := range offsets {
		b := Placed(offset, int32(offset/8), "a=1", fmt.Sprintf("b=%050d", offset))
		Equal(r.T, "the size of a batch", len(b), 128)
		Must(r.T, r.AppendReplicated(b, 9))
	}
	r.Commit()
}

func TestNoFlippedBitReachesAConsumer(t *testing.T) {
	for name, offsets := range map[string][]int64{
		"consecutive offsets": {0, 2, 4, 6, 8, 10},
		"gaps":                {4, 12, 14, 16, 26, 36},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Reconfigure(func(s *config.Topic) { s.IndexIntervalBytes = 400 })
				r.copyBatches(offsets...)
				r.Stop()
				intact, checkpoint := r.File(DataFile(0)), r.File(ordersCheckpoint)
				for bit := 0; bit < 8*len(intact); bit += int(Stride) {
					batch, at := bit/8/128, bit/8%128
					if at > record.HeaderSize && bit%61 != 0 {
						continue // the checksum treats all of these alike
					}
					// The reader starts at the batch, inside it, or at the next.
					from := batch + bit%3/2
					if from == len(offsets) {
						from = 0
					}
					r.Edit(DataFile(0), func([]byte) []byte {
						data := slices.Clone(intact)
						data[bit/8] ^= 1 << (bit % 8)
						return data
					})
					r.Start()
					got, err := r.consume(offsets[from]+int64(bit%3%2), []int{1, 300, 1 << 20}[bit/3%3])
					want := intact[from*128:]
					if !bytes.HasPrefix(want, got) || (len(got) < len(want)) != IsCorrupt(err) {
						t.Fatalf("with bit %d of byte %d of batch %d flipped, a reader of batch %d got %d bytes and %v",
							bit%8, at, batch, from, len(got), err)
					}
					r.Kill()
					r.Edit(ordersCheckpoint, func([]byte) []byte { return checkpoint })
				}
			})
		})
	}
}

func TestABaseOffsetThatStillFitsItsGapIsTracedToItsBatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.IndexIntervalBytes = 4096 })
		r.copyBatches(4, 12, 14, 16)
		r.Restart() // a restart forgets where the last batch begins
		r.copyBatches(26, 36)
		r.Stop()
		for _, batch := range []int{0, 1, 3, 4} {
			toggle := func(data []byte) []byte { data[batch*128+7] ^= []byte{1, 4, 0, 1, 2}[batch]; return data }
			r.Edit(DataFile(0), toggle)
			if found := r.verify(); len(found) != 1 || found[0].Position != int64(batch*128) || found[0].Length != 128 {
				t.Errorf("batch %d was moved, and the damages are %v", batch, found)
			}
			r.Edit(DataFile(0), toggle)
		}
	})
}

func TestEveryGapOfALongSegmentIsIndexed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes, s.IndexIntervalBytes = 1<<20, 4096 })
		for i := range int64(600) {
			Must(t, r.AppendReplicated(Placed(4*i, 0, "a=1", fmt.Sprintf("b=%050d", i)), 0))
		}
		r.Commit()
		r.Restart()
		got, err := r.consume(0, 1<<20)
		Must(t, err)
		Equal(t, "the bytes read", len(got), 600*128)
		r.Restart()
		r.Edit(DataFile(0), func(data []byte) []byte { data[300*128+7] ^= 1; return data })
		if _, err := r.consume(0, 1<<20); !IsCorrupt(err) {
			t.Fatalf("the read gave %v", err)
		}
	})
}

func TestOnlyWhatIsNotFreshIsReadBeforeItIsServed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		reads := func(offset int64) int {
			return r.Count(func() {
				found, err := r.Read(offset, 1<<20, ToHighWatermark, AtLeastOneBatch)
				Must(t, err)
				found.Release()
			})[vfs.OpRead]
		}
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		for range 200 {
			r.Fill(1)
			time.Sleep(time.Second)
		}
		Equal(t, "reads for what was written in the last half minute", reads(171), 0)
		Equal(t, "that what was written a minute ago is read", reads(140) > 0, true)
		Equal(t, "reads for what has just been verified", reads(140), 0)
		Equal(t, "the bytes verified", r.Store.Verified(), 60*FillBytes)
		time.Sleep(time.Minute)
		r.Edit(DataFile(0), Flip(150*FillBytes+90))
		if _, err := r.consume(140, 1<<20); !IsCorrupt(err) {
			t.Fatalf("a minute later the read gives %v", err)
		}
	})
}

func TestABatchThatIsLargerThanTheBufferIsVerified(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		r.Commit("a=1", "b="+string(make([]byte, 1<<20)), "c="+string(make([]byte, 100_000)), "d=4")
		r.Restart()
		got, err := r.consume(0, 1<<30)
		Must(t, err)
		Equal(t, "that all was read", bytes.Equal(got, r.File(DataFile(0))), true)
		r.Restart()
		r.Edit(DataFile(0), Flip(1<<20))
		if _, err := r.consume(0, 1<<30); !IsCorrupt(err) {
			t.Fatalf("the read gave %v", err)
		}
	})
}

func TestAReadErrorDuringVerificationLeavesTheLogRepairable(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		time.Sleep(time.Minute)
		r.FailOn(vfs.OpRead, ".log", syscall.EIO)
		_, err := r.consume(0, 1)
		WantError(t, err, ErrOffline)
		Equal(t, "the health", r.Health(), Unreadable)
	})
}

func TestAnIndexThatRotsAfterItsFirstUseMisleadsNoReader(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		transacted(r)
		r.Restart()
		want := r.committed()
		r.Edit(segment.Path(OrdersDir, 0, segment.TxnIndexSuffix), Flip(9)) // the producer's id
		r.Edit(segment.Path(OrdersDir, 0, segment.IndexSuffix), Flip(7))
		Equal(t, "what is committed", r.committed(), want)
	})
}

func TestEveryPageOfAnIndexIsVerifiedWhenItIsRead(t *testing.T) {
	for _, offset := range []int{100, 256, 257, 334, 700} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Reconfigure(func(s *config.Topic) { s.SegmentBytes, s.IndexIntervalBytes = 1<<20, 0 })
			for range 3 { // so that the file grows from the middle of a page
				r.Fill(333)
				Must(t, r.Handle().Checkpoint())
			}
			r.Commit()
			data := r.File(DataFile(0))
			batchBytes := len(data) / 999
			read := func() {
				found, err := r.Read(int64(offset), 1, ToHighWatermark, AtLeastOneBatch)
				Must(t, err)
				if !bytes.Equal(BytesOf(t, found), data[offset*batchBytes:][:batchBytes]) {
					t.Errorf("a read at %d gave another batch", offset)
				}
			}
			read()
			r.Edit(segment.Path(OrdersDir, 0, segment.IndexSuffix), func(index []byte) []byte {
				for entry := offset - 2; entry < offset; entry++ {
					copy(index[entry*8+4:], index[(entry+3)*8+4:][:4]) // the position of a later batch
				}
				return index
			})
			read()
		})
	}
}
