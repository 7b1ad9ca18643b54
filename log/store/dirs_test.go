package store_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/log/internal/catalog"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func adopted(t *testing.T, fsys vfs.FS, path, clusterID string, nodeID int32) {
	dirs, err := store.OpenDirs(fsys, []string{path}, nodeID)
	Must(t, err)
	Must(t, dirs.Adopt(clusterID))
	Must(t, dirs.Close())
}

func TestForeignDirectoriesAreRefusedUntouched(t *testing.T) {
	write := func(t *testing.T, fsys vfs.FS, path, text string) {
		Must(t, fsys.MkdirAll(filepath.Dir(path)))
		Must(t, vfs.Replace(fsys, path, []byte(text)))
	}
	for name, c := range map[string]struct {
		prepare func(*testing.T, vfs.FS)
		want    string
	}{
		"Kafka's": {func(t *testing.T, fsys vfs.FS) {
			write(t, fsys, "/data/meta.properties", "version=1\nnode.id=1\ncluster.id=x\n")
		}, "Apache Kafka's"},
		"partitions alone": {func(t *testing.T, fsys vfs.FS) {
			write(t, fsys, "/data/orders-0/partition.metadata", "")
		}, "Apache Kafka's"},
		"another node's": {func(t *testing.T, fsys vfs.FS) { adopted(t, fsys, "/data", "c", 2) }, `node "2"`},
		"two clusters'": {func(t *testing.T, fsys vfs.FS) {
			adopted(t, fsys, "/data", "c", 1)
			adopted(t, fsys, "/first", "d", 1)
		}, `cluster "c"`},
		"a newer release's": {func(t *testing.T, fsys vfs.FS) {
			adopted(t, fsys, "/data", "c", 1)
			Must(t, vfs.WriteVersioned(fsys, "/data/"+catalog.File, 3, nil))
		}, "newer release"},
		"a damaged one": {func(t *testing.T, fsys vfs.FS) {
			adopted(t, fsys, "/data", "c", 1)
			write(t, fsys, "/data/meta.properties", "version=1\n")
		}, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem(1)
			c.prepare(t, disk.Mount())
			disk.Inject(func(op vfs.Op, path string) error {
				if op != vfs.OpReadDir && op != vfs.OpOpen && op != vfs.OpStat && op != vfs.OpRead {
					t.Errorf("%s of %s", op, path)
				}
				return nil
			})
			_, err := store.OpenDirs(disk.Mount(), []string{"/first", "/data"}, 1)
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), `"/data"`) {
				t.Fatalf("got %v, want the directory and %q", err, c.want)
			}
		})
	}
}

func TestDirectoriesAreLockedAndKeepTheirIdentity(t *testing.T) {
	disk := vfs.NewMem(1)
	paths := []string{"/var/lib/data", "/var/lib/data/", "/var/lib/data/quorum-1"}
	first, err := store.OpenDirs(disk.Mount(), paths, 1)
	Must(t, err)
	Equal(t, "the cluster id", first.ClusterID(), "")
	Equal(t, "directories", len(first.IDs()), 2)
	_, err = store.OpenDirs(disk.Mount(), paths, 1)
	WantError(t, err, vfs.ErrLocked)

	const clusterID = `odd ${id}: \ é`
	Must(t, first.Adopt(clusterID))
	disk.PowerCut()
	second, err := store.OpenDirs(disk.Mount(), paths, 1)
	Must(t, err)
	Equal(t, "the cluster id", second.ClusterID(), clusterID)
	EqualList(t, "directory ids", second.IDs(), first.IDs()...)
	Equal(t, "it has partitions", second.HasPartitions(), false)
	if second.Adopt("another") == nil {
		t.Fatal("a second cluster adopted the directories")
	}
}

func TestNoPowerCutMakesOurDirectoryLookForeign(t *testing.T) {
	for n, more := 1, true; more; n++ {
		testkit.Bubble(t, func(t *testing.T) {
			r := &Rig{T: t, Disk: vfs.NewMem(uint64(n)), Config: NewConfig(t)}
			r.Settings = r.Config.Topic(nil)
			more = r.Interrupt(n, func() error { r.Disk.Kill(); return nil }, func() {
				if dirs, err := store.OpenDirs(r.Disk.Mount(), r.Config.LogDirs, 1); err == nil && dirs.Adopt("c") == nil {
					r.Store, err = store.Open(dirs, store.Options{Config: r.Config})
					if err == nil {
						_, _ = r.Store.Create(Orders, r.Settings)
					}
				}
			})
			r.PowerCut()
			r.Start()
			r.Fill(1)
			r.Restart()
			Equal(t, "it has partitions", r.Dirs.HasPartitions(), true)
			r.Stop()
		})
	}
}

func FuzzMetaProperties(f *testing.F) {
	f.Add("version=1\nnode.id=1\ncluster.id=x\ndirectory.id=" + protocol.FormatUUID(Orders.TopicID))
	f.Add("version=${version}\nnode.id=\\u12")
	f.Fuzz(func(t *testing.T, text string) {
		fsys := vfs.NewMem(1).Mount()
		adopted(t, fsys, "/data", "cluster", 1)
		Must(t, vfs.Replace(fsys, "/data/"+metaFile, []byte(text)))
		dirs, err := store.OpenDirs(fsys, []string{"/data"}, 1)
		if err != nil {
			Equal(t, "that the refusal names the directory", strings.Contains(err.Error(), "/data"), true)
			return
		}
		Equal(t, "that an accepted directory has a cluster", dirs.ClusterID() != "", true)
		Must(t, dirs.Close())
	})
}
