package log

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// Only on ext4 with room to spare is anything reserved.
func TestReservedSpaceIsNotPartOfASegmentAndGoesWhenItIsRolled(t *testing.T) {
	const bookkeeping = 128 << 10 // the file system's own
	l := onDisk(t)
	check := func(surplus int64) {
		t.Helper()
		info, err := os.Stat(segment.Path(l.path, 0, segment.LogSuffix))
		must(t, err)
		taken := info.Sys().(*syscall.Stat_t).Blocks * 512
		var volume syscall.Statfs_t
		must(t, syscall.Statfs(l.path, &volume))
		const ext4 = 0xef53 // others may reserve by themselves
		if info.Size() != l.Size() || volume.Type == ext4 && taken > l.Size()+surplus+bookkeeping {
			t.Fatalf("%d bytes of batches make a file of %d that takes %d", l.Size(), info.Size(), taken)
		}
	}
	for range 45 {
		_, err := l.Append(batchOf(nowMillis(), nil, "k="+strings.Repeat("v", 100_000)), 0)
		must(t, err)
		check(l.Size() / 4)
	}
	must(t, l.rollIfAt(l.Offsets().End))
	check(0)
}
