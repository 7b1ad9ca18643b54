package lag

import (
	"bytes"
	"testing"

	"github.com/ottla-dev/ottla/protocol"
)

func FuzzProbes(f *testing.F) {
	f.Add(encode(nil, []probe{{TopicID: protocol.TopicID{1}, Partition: 2, Offset: NoOffset}}))
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if probes, err := decode[probe](data); err == nil && !bytes.Equal(encode(nil, probes), data) {
			t.Errorf("%x was read as %v", data, probes)
		}
	})
}

func TestAMalformedRequestIsRefused(t *testing.T) {
	tooMany := encode([]byte{askProbes}, make([]probe, maxProbes+1))
	for _, request := range [][]byte{nil, {9}, {askGroups, 0}, {askProbes, 0}, tooMany} {
		if _, err := NewSource(nil, nil, nil).Serve(t.Context(), request); err == nil {
			t.Errorf("%.8x was served", request)
		}
	}
}
