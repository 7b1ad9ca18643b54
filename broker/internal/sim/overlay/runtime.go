package overlay

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// RepeatableRuntime returns the overlay that makes a testing/synctest bubble deterministic. The process
// must run one bubble, with GOMAXPROCS=1 and GOGC=off, and may collect garbage only while the bubble's
// other goroutines wait.
//
// The runtime still chooses at random, so different plans try different orders. But it derives those
// choices from the bubble's clock, and not from the operating system or from addresses.
func RepeatableRuntime() (Overlay, error) {
	out, err := exec.Command("go", "env", "GOROOT", "GOVERSION", "GOMODCACHE").Output()
	env := strings.Split(string(out), "\n")
	if err != nil || len(env) < 3 {
		return nil, fmt.Errorf("go env printed %q: %w", out, err)
	}
	root, version, moduleCache := env[0], env[1], env[2]
	if strings.HasPrefix(root, moduleCache+string(filepath.Separator)) {
		return nil, fmt.Errorf("the go command downloaded %s into the module cache, where it allows "+
			"no overlay: install that version of Go and put it first in PATH", version)
	}
	return repeatableRuntime(filepath.Join(root, "src"), version)
}

func repeatableRuntime(src, version string) (Overlay, error) {
	o := Overlay{}
	runtime := func(file string) string { return filepath.Join(src, "runtime", file) }
	o[runtime("repeatable.go")] = drawSource
	err := errors.Join(
		// The keys of the hash functions.
		o.Replace(runtime("rand.go"), ".Init(*seed)", ".Init([32]byte{})"),
		// The seeds of maps, the order of ranging over them, and math/rand's top-level functions.
		o.Replace(runtime("rand.go"), "func rand() uint64 {",
			"func rand() uint64 { if b := getg().bubble; b != nil { return b.draw() }"),
		// The choice among the ready cases of a select.
		o.Replace(runtime("select.go"), "cheaprandn(", "randn("),
		// The order of timers that fire at one instant. A select starts its timers in the order of
		// their channels' addresses, so those must not draw then.
		o.Replace(runtime("time.go"), "t.isFake = true\n\t}\n\tt.modify(", "t.isFake, t.rand = true, rand32()\n\t}\n\tt.modify("),
		o.Replace(runtime("time.go"), "t.rand = cheaprand()",
			"if t.isChan { t.rand = t.rand*1664525 + 1013904223 } else { t.rand = rand32() }"),
		// Whether a woken goroutine runs next or last. One outside the bubble always runs last.
		o.Replace(runtime("proc.go"), "randomizeScheduler && next && randn(2) == 0",
			"next && (gp.bubble == nil || gp.bubble.draw()%2 == 0)"),
		// A goroutine that has yielded waits for all others, however many ran before the bubble.
		o.Replace(runtime("proc.go"), "pp.schedtick%61 == 0", "!repeating() && pp.schedtick%61 == 0"),
		// No goroutine is preempted by the real clock, or loses its processor in a system call.
		o.Replace(runtime("proc.go"), "retake(now) != 0", "!repeating() && retake(now) != 0"),
		o.hashWithoutAddresses(filepath.Join(src, "internal", "runtime", "maps")),
	)
	if err != nil {
		return nil, fmt.Errorf("the changes that make runs repeatable were written for Go 1.26, and do "+
			"not fit %s: use Go 1.26, or adapt broker/internal/sim/overlay/runtime.go:\n%w", version, err)
	}
	return o, nil
}

// hashWithoutAddresses sends every hash of a map's key through hashSource.
func (o Overlay) hashWithoutAddresses(dir string) error {
	const call = "typ.Hasher("
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return err
	}
	found := false
	for _, path := range paths {
		text, err := o.read(path)
		if err != nil {
			return err
		}
		if strings.Contains(text, call) {
			o[path], found = strings.ReplaceAll(text, call, "m.repeatableHash(typ, "), true
		}
	}
	if !found {
		return fmt.Errorf("%q does not occur in %s", call, dir)
	}
	o[filepath.Join(dir, "repeatable.go")] = hashSource
	// This is the largest capacity whose load can be computed in 16 bits.
	return o.Replace(filepath.Join(dir, "table.go"), "const maxTableCapacity = 1024", "const maxTableCapacity = 8192")
}

// drawSource counts the draws afresh at each instant, so that one draw more or less changes nothing
// at later instants.
const drawSource = `package runtime

var (
	drawnAt int64
	drawn   uint64
)

func repeating() bool { return bubbleGen.Load() > 0 }

//go:nosplit
func (b *synctestBubble) draw() uint64 {
	if drawnAt != b.now {
		drawnAt, drawn = b.now, 0
	}
	drawn++
	x := uint64(b.now) + drawn<<44
	for range 3 {
		x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	}
	return x ^ x>>32
}
`

// hashSource gives one hash to all keys that may be addresses, since those differ from run to run.
// A table of such keys cannot be split, which Go would try at 7,168 of them.
const hashSource = `package maps

import (
	"internal/abi"
	"unsafe"
)

func (m *Map) repeatableHash(typ *abi.MapType, key unsafe.Pointer, seed uintptr) uintptr {
	switch typ.Key.Kind() {
	case abi.Pointer, abi.Chan, abi.Interface:
		if m.used > 7000 {
			fatal("a repeatable run allows 7,000 pointers, channels or interfaces as the keys of a map")
		}
		return 0
	}
	return typ.Hasher(key, seed)
}
`
