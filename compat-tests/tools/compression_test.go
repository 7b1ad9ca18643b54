package tools

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestATopicsCompressionLevelDecidesWhatIsStored(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{})
	own, random := drive.Connect(t, cluster), rand.New(rand.NewPCG(1, 2))
	var orders []byte
	for range 5000 {
		orders = fmt.Appendf(orders, `{"customer":"customer-%d","item":"item-%d"}`, random.IntN(300), random.IntN(50))
	}
	stored := func(codec, level string) int64 {
		topic := codec + "-at-" + level
		own.CreateTopic(topic, 1, map[string]string{"compression.type": codec, "compression." + codec + ".level": level})
		own.Produce(&kgo.Record{Topic: topic, Value: orders})
		read, err := harness.RunKafkaTool(drive.Context(t), "", "console-consumer", "--bootstrap-server", cluster.Bootstrap(),
			"--topic", topic, "--partition", "0", "--offset", "0", "--max-messages", "1")
		drive.Must(t, err)
		if read != string(orders)+"\n" {
			t.Errorf("Java reads %d bytes from %s, want %d", len(read), topic, len(orders)+1)
		}
		segment, err := os.Stat(filepath.Join(cluster.Node(1).DataDir(), topic+"-0", "00000000000000000000.log"))
		drive.Must(t, err)
		return segment.Size()
	}
	for codec, levels := range map[string][2]string{"gzip": {"1", "9"}, "lz4": {"9", "17"}, "zstd": {"1", "19"}} {
		low, high := stored(codec, levels[0]), stored(codec, levels[1])
		t.Logf("%s stores %d and %d bytes at the levels %v", codec, low, high, levels)
		if high >= low {
			t.Errorf("the higher level of %s does not store less", codec)
		}
	}
}
