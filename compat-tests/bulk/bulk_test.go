// Package bulk sends a large real text file through a broker with kcat, watched by Prometheus.
package bulk

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const topic = "sources"

func TestGoSourcesComeBackUnchangedBySendfile(t *testing.T) {
	cluster := harness.Start(t, harness.Options{})
	drive.Connect(t, cluster).CreateTopic(topic, 1, map[string]string{
		"segment.bytes":     strconv.Itoa(32 << 20), // so that the read crosses segments
		"max.message.bytes": strconv.Itoa(8 << 20),  // generated files have very long lines
	})
	prometheus := drive.StartPrometheus(t, fmt.Sprintf(`
scrape_configs:
  - job_name: ottla
    scrape_interval: 2s
    static_configs:
      - targets: [%q]
`, cluster.Node(1).MetricsAddr()))
	prometheus.Await(t, "up == 1")
	text := gatherGoSources(t)
	t.Logf("%d lines, %d bytes, SHA-256 %x", text.lines, text.size, text.sum)

	kcat := []string{"-b", cluster.Bootstrap(), "-t", topic, "-p", "0"}
	drive.Run(t, drive.Pinned("kcat", append(kcat, "-P", "-l", text.path,
		"-X", "enable.idempotence=true", "-X", "message.max.bytes=4000000")...))
	readBack := func() {
		consume := drive.Pinned("kcat", append(kcat, "-C", "-e", "-X", "check.crcs=true",
			"-X", "queued.min.messages=10000000")...)
		sum := sha256.New()
		consume.Stdout = sum
		drive.Run(t, consume)
		if got := sum.Sum(nil); !bytes.Equal(got, text.sum) {
			t.Fatalf("the text came back with the SHA-256 %x, want %x", got, text.sum)
		}
	}
	readBack()

	const traffic = `sum(kafka_server_brokertopicmetrics_%s_total{topic="` + topic + `"})`
	payload := text.size - text.lines // kcat does not send the line ends
	bytesIn, bytesOut := fmt.Sprintf(traffic, "bytesin"), fmt.Sprintf(traffic, "bytesout")
	// Only small ranges, such as the last one of a segment, are copied.
	bySendfile := "sum(ottla_fetch_sendfile_bytes_total) > 0.99 * " + bytesOut
	for _, claim := range []string{
		fmt.Sprintf(traffic+" == %d", "messagesin", text.lines),
		fmt.Sprintf("%s > %d", bytesIn, payload),
		fmt.Sprintf("%s >= %s", bytesOut, bytesIn),
		fmt.Sprintf(`sum(kafka_log_log_size{topic=%q}) == %s`, topic, bytesIn),
		bySendfile,
	} {
		prometheus.Await(t, claim)
	}

	// After a restart every byte is verified, and still goes by sendfile.
	drive.Must(t, cluster.Node(1).Restart())
	readBack()
	prometheus.Await(t, fmt.Sprintf("sum(ottla_log_verified_bytes_total) > %d and %s == 0 and %s > %[1]d and %[4]s",
		payload, bytesIn, bytesOut, bySendfile))
}

type text struct {
	path        string
	lines, size int
	sum         []byte
}

// gatherGoSources joins the Go distribution's sources, less their empty lines, which kcat drops.
func gatherGoSources(t *testing.T) text {
	goroot := strings.TrimSpace(drive.Run(t, exec.Command("go", "env", "GOROOT")))
	sources := os.DirFS(filepath.Join(goroot, "src"))
	result := text{path: filepath.Join(t.TempDir(), "sources.txt")}
	file, err := os.Create(result.path)
	drive.Must(t, err)
	sum := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(file, sum))
	drive.Must(t, fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".go") {
			return err
		}
		content, err := fs.ReadFile(sources, path)
		for line := range bytes.FieldsFuncSeq(content, func(r rune) bool { return r == '\n' }) {
			fmt.Fprintf(out, "%s\n", line) // Flush reports a failed write
			result.lines++
			result.size += len(line) + 1
		}
		return err
	}))
	drive.Must(t, out.Flush())
	drive.Must(t, file.Close())
	if result.size < 50<<20 {
		t.Fatalf("%s holds only %d bytes of Go sources", goroot, result.size)
	}
	result.sum = sum.Sum(nil)
	return result
}
