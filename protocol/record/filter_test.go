package record

import (
	"errors"
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func keepAll(Record) bool { return true }

func identity(b Batch) string {
	return fmt.Sprint(b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), b.ProducerID(), b.ProducerEpoch(),
		b.BaseSequence(), b.LastSequence(), b.IsTransactional(), b.IsControl(), b.IsLogAppendTime())
}

func TestFilterKeepsTheBatchsIdentityAndItsRecordsOffsets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := permissiveRules()
		rules.LogAppendTime = rapid.Bool().Draw(t, "appendTime")
		b, err := Validate(build(Builder{
			Codec:    rapid.SampledFrom(allCodecs()).Draw(t, "codec"),
			Producer: &Producer{ID: 3, Epoch: 4, BaseSequence: 5, Transactional: true},
		}, drawRecords(t)), rules)
		if err != nil {
			t.Fatal(err)
		}
		b.SetBaseOffset(1000)
		b.SetLeaderEpoch(6)
		original, wantHorizon := identity(b), int64(NoTimestamp)
		for round := range int64(3) {
			var want []seen
			keep := map[int64]bool{}
			for _, r := range read(t, b) {
				keep[r.Offset] = rapid.IntRange(0, 3).Draw(t, "keep") > 0
				if keep[r.Offset] {
					want = append(want, r)
					if r.Value == nil {
						wantHorizon = testNow + round
					}
				}
			}
			b, err = b.Filter(testNow+round, func(r Record) bool { return keep[r.Offset] })
			if err != nil {
				t.Fatal(err)
			}
			expectRecords(t, b, want)
			if identity(b) != original {
				t.Fatalf("batch %s became %s", original, identity(b))
			}
			if len(want) == 0 {
				if len(b) != HeaderSize || b.Codec() != None {
					t.Fatalf("an empty batch has %d bytes and codec %v", len(b), b.Codec())
				}
			} else if horizon, _ := b.DeleteHorizon(); horizon != wantHorizon {
				t.Fatalf("horizon is %d, want %d", horizon, wantHorizon)
			}
		}
	})
}

func TestFilterReturnsAnUnchangedBatchItself(t *testing.T) {
	for horizon, value := range map[int64][]byte{testNow: {}, NoTimestamp: nil} {
		b := build(Builder{Codec: Gzip}, []seen{{Value: value}})
		if got, err := b.Filter(horizon, keepAll); err != nil || &got[0] != &b[0] {
			t.Errorf("horizon %d: rewritten, or %v", horizon, err)
		}
	}
}

func TestFilterGivesAMarkerADeleteHorizonAndLaterEmptiesIt(t *testing.T) {
	b, err := Marker{Commit: true}.Batch(1, 2, testNow).Filter(testNow+5, keepAll)
	if horizon, ok := b.DeleteHorizon(); err != nil || !ok || horizon != testNow+5 {
		t.Fatalf("horizon %d, %v, %v", horizon, ok, err)
	}
	b, err = b.Filter(NoTimestamp, func(Record) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	if _, ok, err := b.Marker(); ok || err != nil || !b.IsControl() || b.MaxTimestamp() != testNow {
		t.Fatalf("emptied marker %x: %v, %v", b, ok, err)
	}
}

func TestFilterNeverGivesDamageAFreshChecksum(t *testing.T) {
	b := build(Builder{}, numbered(2))
	b[len(b)-5] ^= 1
	if _, err := b.Filter(NoTimestamp, func(r Record) bool { return r.Offset == 1 }); !errors.Is(err, ErrCorrupt) {
		t.Fatalf("got %v", err)
	}
}
