package metrics

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	defaultProfileSeconds = 30
	maxProfileSeconds     = 300
	// profileWriteTime is how long the reader has once the recording has ended.
	profileWriteTime = time.Minute
)

const profileIndex = `Recorded for ?seconds=N: profile (CPU), trace, mutex, block
As they are now, in text with ?debug=1 or 2: heap (?gc=1 collects first), allocs, goroutine, threadcreate
`

// A recorder starts to record into w, and returns the function that ends the recording.
type recorder func(w io.Writer) (stop func(), err error)

// recorders are the profiles that cost something, and so run only while they are asked for.
var recorders = map[string]recorder{
	"profile": func(w io.Writer) (func(), error) { return pprof.StopCPUProfile, pprof.StartCPUProfile(w) },
	"trace":   func(w io.Writer) (func(), error) { return trace.Stop, trace.Start(w) },
	"mutex": func(w io.Writer) (func(), error) {
		before := runtime.SetMutexProfileFraction(10)
		return func() {
			runtime.SetMutexProfileFraction(before)
			_ = pprof.Lookup("mutex").WriteTo(w, 0) // fails only if the reader has gone
		}, nil
	},
	"block": func(w io.Writer) (func(), error) {
		runtime.SetBlockProfileRate(int(10 * time.Microsecond))
		return func() {
			runtime.SetBlockProfileRate(0)
			_ = pprof.Lookup("block").WriteTo(w, 0) // fails only if the reader has gone
		}, nil
	},
}

// recording is held during a recording. The profilers belong to the process, not to a node.
var recording sync.Mutex

// serveProfile answers under /debug/pprof/ as go tool pprof expects. Package net/http/pprof is not
// used because importing it adds routes, the command line among them, to http.DefaultServeMux of
// every program that embeds a broker.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if start, ok := recorders[name]; ok {
		record(w, r, start)
		return
	}
	profile := pprof.Lookup(name)
	switch {
	case name == "":
		_, _ = io.WriteString(w, profileIndex)
	case profile == nil:
		http.Error(w, "There is no such profile.\n"+profileIndex, http.StatusNotFound)
	case r.FormValue("seconds") != "":
		http.Error(w, "This profile takes no seconds: fetch it twice and compare with pprof's -base.", http.StatusBadRequest)
	default:
		if r.FormValue("gc") == "1" {
			runtime.GC()
		}
		debug, _ := strconv.Atoi(r.FormValue("debug")) // anything else is the binary form
		_ = profile.WriteTo(w, debug)                  // fails only if the reader has gone
	}
}

func record(w http.ResponseWriter, r *http.Request, start recorder) {
	seconds := defaultProfileSeconds
	if given := r.FormValue("seconds"); given != "" {
		var err error
		seconds, err = strconv.Atoi(given)
		if err != nil || seconds < 1 || seconds > maxProfileSeconds {
			http.Error(w, fmt.Sprintf("seconds must be a whole number from 1 to %d.", maxProfileSeconds), http.StatusBadRequest)
			return
		}
	}
	locked := recording.TryLock()
	if !locked {
		http.Error(w, "Another recording is in progress: try again when it has ended.", http.StatusConflict)
		return
	}
	defer recording.Unlock()

	length := time.Duration(seconds) * time.Second
	// If the deadline cannot be extended, the write fails later.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(length + profileWriteTime))
	stop, err := start(w)
	if err != nil {
		http.Error(w, "Cannot record: "+err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	wait.Sleep(r.Context(), length)
}
