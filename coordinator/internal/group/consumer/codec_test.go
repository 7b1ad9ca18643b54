package consumer

import (
	"encoding/hex"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The values are from the __consumer_offsets of Apache Kafka 4.4.
func TestKafkasValuesAreReadAndWrittenByteForByte(t *testing.T) {
	asEpochValue := func(r *valueReader) []byte { return readEpochValue(r).encode() }
	asMetadata := func(r *valueReader) []byte { return new(readMetadata(r)).encode() }
	asTarget := func(r *valueReader) []byte { return encodeTarget(readTarget(r)) }
	asAssignment := func(r *valueReader) []byte { return new(readAssignment(r)).encode() }
	asPattern := func(r *valueReader) []byte {
		return encodeResolvedRegex(readResolvedRegex(r), 0xb9b, 0x1a2ac5462e0)
	}
	for name, test := range map[string]struct {
		rewrite func(*valueReader) []byte
		value   string
	}{
		"epoch":        {asEpochValue, "000000000001010008bc158829c22afdb3"},
		"target epoch": {asEpochValue, "000000000002010008000001a2ac538427"},
		"static member": {asMetadata, "0000046f6e6505656173740c636f6e666f726d616e63650b2f3132372e302e302e310213632d48514a54445745465057" +
			"4f4444464e5601000493e00001000100"},
		"member with a regex": {asMetadata, "000000000c636f6e666f726d616e63650b2f3132372e302e302e310116632d56364e4d4359474a4b4549415941354c2d" +
			"5c64000493e00001000100"},
		"member with an assignor": {asMetadata, "00000262000c636f6e666f726d616e63650b2f3132372e302e302e310213632d434548555a353432534f4d4a535a4b4b" +
			"01000493e00672616e676501000100"},
		"classic member": {asMetadata, "000000000c636f6e666f726d616e63650b2f3132372e302e302e310213632d59575456484f5641465657335452354f01" +
			"000493e00001005601000493e00213636f6f70657261746976652d737469636b793b0001000000010012632d59575456" +
			"484f5641465657335452354fffffffff000000010012632d59575456484f5641465657335452354f000000000000"},
		"target":  {asTarget, "0000029490338715a24eb68c84d24f1ee40ca20300000000000000010000"},
		"waiting": {asAssignment, "0000000000020000000002010100"},
		"revoking": {asAssignment, "0000000000020000000201024e00c6ae00b64252ba860d04f034f42d0300000003000000040100090300000002000000" +
			"02024e00c6ae00b64252ba860d04f034f42d0400000000000000010000000201000d0400000002000000020000000200"},
		"pattern": {asPattern, "00000215632d56364e4d4359474a4b4549415941354c2d310000000000000b9b000001a2ac5462e000"},
	} {
		value, err := hex.DecodeString(test.value)
		if err != nil {
			t.Fatal(err)
		}
		r := &valueReader{Reader: kbin.Reader{Src: value[2:]}}
		if got := hex.EncodeToString(test.rewrite(r)); got != test.value || r.err() != nil {
			t.Errorf("%s: got %s, %v", name, got, r.err())
		}
	}
}
