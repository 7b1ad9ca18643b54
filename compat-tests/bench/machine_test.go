package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// processTime returns the user and system time of a process, to the nanosecond.
func processTime(pid int) (time.Duration, error) {
	if runtime.GOOS != "linux" || pid == 0 {
		return 0, fmt.Errorf("measuring CPU time needs Linux and a running process, not %d on %s", pid, runtime.GOOS)
	}
	var spent unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &spent) // the id that clock_getcpuclockid(3) gives
	return time.Duration(spent.Nano()), err
}

// processCounter returns the number on a named line in one of a process's files under /proc.
func processCounter(pid int, file, name string) (value int64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return 0, fmt.Errorf("read %s of process %d: %w", name, pid, err)
	}
	return value, nil
}

func openFiles(pid int) (paths []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, descriptor := range descriptors {
		if path, err := os.Readlink(descriptor); err == nil { // or it has just been closed
			paths = append(paths, path)
		}
	}
	return paths
}

// writeBack empties the kernel's dirty pages, so that one product's are not written during the
// other's round.
func writeBack() { unix.Sync() } //nolint:errcheck,nolintlint // it has a result only on macOS

// describeMachine names what the figures depend on.
func describeMachine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		processor = string(model[1])
	}
	congestion, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control")
	return fmt.Sprintf("%d cores (%s) shared by brokers and load, %s, TCP congestion control %s",
		runtime.NumCPU(), processor, runtime.Version(), strings.TrimSpace(string(congestion)))
}

// fromRoot takes a flag's path to be relative to the repository, where make runs.
func fromRoot(b *testing.B, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	root, err := harness.RepositoryRoot()
	drive.Must(b, err)
	return filepath.Join(root, path)
}
