package stepwise

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
)

func TestTheResultsAreThoseOfOneStep(t *testing.T) {
	data := make([]byte, 3*maxUnsplitBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, size := range []int{0, 1, maxUnsplitBytes, maxUnsplitBytes + 1, maxUnsplitBytes + stepBytes, 3 * maxUnsplitBytes} {
		part := data[:size]
		if Checksum(part, crc32.IEEETable) != crc32.ChecksumIEEE(part) {
			t.Errorf("the checksum of %d bytes differs", size)
		}
		for _, before := range []int{0, 5, maxUnsplitBytes} {
			if !bytes.Equal(Append(slices.Clone(data[:before]), part), slices.Concat(data[:before], part)) {
				t.Errorf("appending %d bytes to %d differs", size, before)
			}
		}
		moved := slices.Clone(data)
		if n := Copy(moved, moved[len(data)-size:]); n != size || !bytes.Equal(moved[:n], data[len(data)-size:]) {
			t.Errorf("moving %d bytes to the front differs", size)
		}
	}
}

func TestOtherGoroutinesRunBetweenTheSteps(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const steps = 128
	data := make([]byte, steps*stepBytes)
	for name, work := range map[string]func(){
		"Append":   func() { Append(nil, data) },
		"Grow":     func() { Grow(data, 1) },
		"Touch":    func() { Touch(data) },
		"Checksum": func() { Checksum(data, crc32.IEEETable) },
	} {
		var done atomic.Bool
		go func() { work(); done.Store(true) }()
		turns := 0
		for ; !done.Load(); turns++ {
			runtime.Gosched()
		}
		if turns < steps/2 {
			t.Errorf("%s left %d turns to others", name, turns)
		}
	}
}

func TestAMappingKeepsItsBytesAsItGrows(t *testing.T) {
	var m Mapping
	data := m.Move([]byte("start"), maxUnsplitBytes)
	data = m.Move(append(data, " and more"...), 2*maxUnsplitBytes)
	if string(data) != "start and more" || cap(data) != 2*maxUnsplitBytes {
		t.Errorf("it has %q, with room for %d bytes", data, cap(data))
	}
	if !m.Free() || m.Free() {
		t.Error("it was not freed exactly once")
	}
}
