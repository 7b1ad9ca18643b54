package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// A profiler takes CPU profiles of the first node, one second at a time, while it is measured.
type profiler struct {
	c      *contender
	dir    string
	pieces []string
}

// profile runs more rounds, which do not count, and writes WORKLOAD.cpu.prof and .heap.prof.
func (c *contender) profile(dir string) {
	drive.Must(c.b, os.MkdirAll(dir, 0o755))
	p := &profiler{c: c, dir: c.b.TempDir()}
	c.profiler, c.warming = p, true
	for range 4 {
		if len(p.pieces) < 4 {
			c.round()
		}
	}
	c.profiler, c.warming = nil, false
	name := filepath.Join(dir, c.workload)
	if len(p.pieces) > 0 {
		merge := append([]string{"tool", "pprof", "-proto", "-output", name + ".cpu.prof"}, p.pieces...)
		drive.Run(c.b, exec.Command("go", merge...))
	}
	drive.Must(c.b, p.download("heap?gc=1", name+".heap.prof"))
}

// watch profiles until the function that it returns is called.
func (p *profiler) watch() (stop func()) {
	stopped, done := make(chan struct{}), make(chan error)
	go func() {
		for {
			piece := filepath.Join(p.dir, fmt.Sprint(len(p.pieces)))
			p.pieces = append(p.pieces, piece)
			if err := p.download("profile?seconds=1", piece); err != nil {
				<-stopped
				done <- err
				return
			}
			select {
			case <-stopped:
				done <- nil
				return
			default:
			}
		}
	}()
	return func() {
		close(stopped)
		drive.Must(p.c.b, <-done)
	}
}

func (p *profiler) download(route, path string) error {
	client := http.Client{Timeout: time.Minute}
	resp, err := client.Get("http://" + p.c.cluster.Node(1).MetricsAddr() + "/debug/pprof/" + route)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("get the profile %s: %s: %q", route, resp.Status, data)
	}
	return os.WriteFile(path, data, 0o644)
}
