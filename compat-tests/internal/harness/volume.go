package harness

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// keepVolume is a script that mounts a file system under the directory $1: a new one of $2 bytes, or a
// copy of the image $3. It prints a line once that is done, and removes everything when its input ends.
// The input ends however the test's process does, so not even a panic or a timeout leaves a file system
// frozen, with processes on it that cannot be killed.
const keepVolume = `
trap '' INT TERM HUP PIPE
cd "$1" || exit
make_image() {
	if [ -n "$2" ]; then
		cp --sparse=always "$2" image
	else
		truncate -s "$1" image && mkfs.ext4 -q -m 0 -E lazy_itable_init=0,lazy_journal_init=0 image
	fi
}
if mkdir mount && make_image "$2" "$3" && mount -o loop,commit=300 image mount; then
	echo mounted
	read -r _
	fsfreeze --unfreeze mount 2>/dev/null
	umount --lazy mount || exit
fi
cd / && rm -r "$1"
`

// A Volume is an ext4 file system of one test's own, in a file, whose disk can be made to hang or lose power.
type Volume struct {
	t     testing.TB
	mount string
}

// MountVolume returns an empty Volume that lasts until the test ends. Call it before starting the
// nodes that use it, so that they end first. It skips the test where volumes cannot be mounted.
func MountVolume(t testing.TB) *Volume {
	t.Helper()
	return MountVolumeOf(t, 1<<30)
}

// MountVolumeOf is [MountVolume] for a volume of the given size.
func MountVolumeOf(t testing.TB, bytes int64) *Volume {
	t.Helper()
	return mountVolume(t, bytes, "")
}

// AfterPowerCut returns a copy of the volume's disk as it is now, without what is only in the page cache.
// Nothing may be writing to it.
func (v *Volume) AfterPowerCut() *Volume {
	v.t.Helper()
	return mountVolume(v.t, 0, filepath.Join(filepath.Dir(v.mount), "image"))
}

func mountVolume(t testing.TB, bytes int64, image string) *Volume {
	t.Helper()
	if _, err := exec.LookPath("fsfreeze"); err != nil || os.Geteuid() != 0 {
		t.Skip("a disk that hangs needs Linux, root and fsfreeze")
	}
	dir, err := os.MkdirTemp("", "ottla-volume-")
	if err != nil {
		t.Fatal(err)
	}
	var complaints strings.Builder
	keeper := exec.Command("sh", "-c", keepVolume, "sh", dir, strconv.FormatInt(bytes, 10), image)
	keeper.Stderr, keeper.SysProcAttr = &complaints, &syscall.SysProcAttr{Setpgid: true}
	input, err := keeper.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := keeper.StdoutPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	if said, _ := bufio.NewReader(output).ReadString('\n'); said != "mounted\n" {
		_ = keeper.Wait() // its complaints say more
		if image != "" {
			t.Fatalf("cannot mount the copy: %s", &complaints)
		}
		t.Skipf("cannot mount a loop device here: %s", &complaints)
	}
	t.Cleanup(func() {
		input.Close()
		if err := keeper.Wait(); err != nil {
			t.Errorf("remove the volume in %s: %v: %s", dir, err, &complaints)
		}
	})
	return &Volume{t: t, mount: filepath.Join(dir, "mount")}
}

// Dir returns a directory on the volume, which a node may create.
func (v *Volume) Dir() string { return filepath.Join(v.mount, "data") }

// Usable returns the free bytes.
func (v *Volume) Usable() int64 {
	v.t.Helper()
	var volume syscall.Statfs_t
	if err := syscall.Statfs(v.mount, &volume); err != nil {
		v.t.Fatal(err)
	}
	return int64(volume.Bavail) * int64(volume.Bsize) //nolint:unconvert // 32 bits on macOS
}

// Fill takes every free block, as another program might, until the test ends or calls free.
func (v *Volume) Fill() (free func()) {
	v.t.Helper()
	file, err := os.OpenFile(filepath.Join(v.mount, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		v.t.Fatal(err)
	}
	defer file.Close()
	// After a sync, the file system finds blocks that it had set aside for unwritten data.
	for _, step := range []int{1 << 20, 1 << 10, 1 << 10} {
		for zeros := make([]byte, step); err == nil; {
			_, err = file.Write(zeros)
		}
		if !errors.Is(err, syscall.ENOSPC) {
			v.t.Fatal(err)
		}
		err = file.Sync()
	}
	return func() {
		if err := os.Truncate(file.Name(), 0); err != nil {
			v.t.Error(err)
		}
	}
}

// Freeze makes every write to the volume hang until thaw is called, or the test ends.
func (v *Volume) Freeze() (thaw func()) {
	v.t.Helper()
	v.fsfreeze("--freeze")
	frozen := true
	thaw = func() {
		if frozen {
			frozen = false
			v.fsfreeze("--unfreeze")
		}
	}
	v.t.Cleanup(thaw) // before the nodes are killed, which waits for their writes
	return thaw
}

func (v *Volume) fsfreeze(action string) {
	v.t.Helper()
	if output, err := exec.Command("fsfreeze", action, v.mount).CombinedOutput(); err != nil {
		v.t.Fatalf("fsfreeze %s: %v: %s", action, err, output)
	}
}
