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
	data := make([]byte, 3*whole)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, size := range []int{0, 1, whole, whole + 1, whole + step, 3 * whole} {
		part := data[:size]
		if Checksum(part, crc32.IEEETable) != crc32.ChecksumIEEE(part) {
			t.Errorf("the checksum of %d bytes differs", size)
		}
		for _, before := range []int{0, 5, whole} {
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
	data := make([]byte, steps*step)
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
	data := m.Move([]byte("start"), whole)
	data = m.Move(append(data, " and more"...), 2*whole)
	if string(data) != "start and more" || cap(data) != 2*whole {
		t.Errorf("it has %q, with room for %d bytes", data, cap(data))
	}
	if !m.Free() || m.Free() {
		t.Error("it was not freed exactly once")
	}
}
