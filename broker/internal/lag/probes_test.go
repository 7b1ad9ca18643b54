package lag

import (
	"encoding/hex"
	"math"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

func request(codec probeCodec, probes ...probe) []byte {
	return codec.appendProbes([]byte{codec.ask()}, probes)
}

func TestLevel1IsTheEncodingOfTheFirstRelease(t *testing.T) {
	codec := probeCodecAt(format.Level1)
	asked := request(codec, probe{TopicID: protocol.TopicID{0xaa}, Partition: 2, Offset: NoOffset})
	if got := hex.EncodeToString(asked); got != "01aa00000000000000000000000000000000000002ffffffffffffffff" {
		t.Errorf("the request is %s", got)
	}
	reply := codec.encodeReadings([]Reading{{Start: 1, End: 2, AgeMillis: 3}})
	if got := hex.EncodeToString(reply); got != "000000000000000100000000000000020000000000000003" {
		t.Errorf("the reply is %s", got)
	}
}

func TestEveryFieldSurvivesTheNewestEncoding(t *testing.T) {
	codec := probeCodecAt(format.MaxLevel)
	for field, p := range testkit.OneFieldSet(&probe{}) {
		want := []probe{*p}
		if got, err := codec.probes(codec.appendProbes(nil, want)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", field, got, err)
		}
	}
	for field, r := range testkit.OneFieldSet(&Reading{}) {
		want := []Reading{*r}
		if got, err := codec.readings(codec.encodeReadings(want)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", field, got, err)
		}
	}
}

func TestTheLargestRequestFits(t *testing.T) {
	largest := slices.Repeat([]probe{{Partition: math.MaxInt32, Offset: math.MaxInt64}}, maxProbes)
	for _, codec := range []probeCodec{fixedCodec{}, protobufCodec{}} {
		if got, err := codec.probes(codec.appendProbes(nil, largest)); err != nil || !slices.Equal(got, largest) {
			t.Errorf("%T: %d probes, %v", codec, len(got), err)
		}
	}
}

func FuzzProbes(f *testing.F) {
	codecs := []probeCodec{fixedCodec{}, protobufCodec{}}
	for _, codec := range codecs {
		f.Add(codec.appendProbes(nil, []probe{{TopicID: protocol.TopicID{1}, Partition: 2, Offset: NoOffset}}))
		f.Add(codec.encodeReadings([]Reading{{Start: 1, End: 2, AgeMillis: noTimestamp}}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, codec := range codecs {
			if probes, err := codec.probes(data); err == nil {
				again, err := codec.probes(codec.appendProbes(nil, probes))
				if err != nil || !slices.Equal(again, probes) {
					t.Errorf("%T: %v came back as %v, %v", codec, probes, again, err)
				}
			}
			if readings, err := codec.readings(data); err == nil {
				again, err := codec.readings(codec.encodeReadings(readings))
				if err != nil || !slices.Equal(again, readings) {
					t.Errorf("%T: %v came back as %v, %v", codec, readings, again, err)
				}
			}
		}
	})
}

func TestAMalformedRequestIsRefused(t *testing.T) {
	tooMany := make([]probe, maxProbes+1)
	for _, request := range [][]byte{
		nil, {9}, {askGroups, 0}, {askFixedProbes, 0}, {askProbes, 0},
		{askProbes, 0x0a, 0}, // a probe without a topic id
		request(fixedCodec{}, tooMany...), request(protobufCodec{}, tooMany...),
	} {
		if _, err := NewSource(nil, nil, nil).Serve(t.Context(), request); err == nil {
			t.Errorf("%.8x was served", request)
		}
	}
}
