package log

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/vfs"
)

func adopted(t *testing.T, fsys vfs.FS, path, clusterID string, nodeID int32) {
	dirs, err := OpenDirs(fsys, []string{path}, nodeID)
	must(t, err)
	must(t, dirs.Adopt(clusterID))
	must(t, dirs.Close())
}

func TestForeignDirectoriesAreRefusedUntouched(t *testing.T) {
	write := func(t *testing.T, fsys vfs.FS, path, text string) {
		must(t, fsys.MkdirAll(filepath.Dir(path)))
		must(t, vfs.Replace(fsys, path, []byte(text)))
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
			must(t, vfs.WriteVersioned(fsys, "/data/"+catalogFile, catalogVersion+1, nil))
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
			_, err := OpenDirs(disk.Mount(), []string{"/first", "/data"}, 1)
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), `"/data"`) {
				t.Fatalf("got %v, want the directory and %q", err, c.want)
			}
		})
	}
}

func TestDirectoriesAreLockedAndKeepTheirIdentity(t *testing.T) {
	disk := vfs.NewMem(1)
	paths := []string{"/var/lib/data", "/var/lib/data/", "/var/lib/data/quorum-1"}
	first, err := OpenDirs(disk.Mount(), paths, 1)
	must(t, err)
	equal(t, "the cluster id", first.ClusterID(), "")
	equal(t, "directories", len(first.IDs()), 2)
	_, err = OpenDirs(disk.Mount(), paths, 1)
	wantError(t, err, vfs.ErrLocked)

	const clusterID = `odd ${id}: \ é`
	must(t, first.Adopt(clusterID))
	disk.PowerCut()
	second, err := OpenDirs(disk.Mount(), paths, 1)
	must(t, err)
	equal(t, "the cluster id", second.ClusterID(), clusterID)
	equalList(t, "directory ids", second.IDs(), first.IDs()...)
	equal(t, "it has partitions", second.HasPartitions(), false)
	if second.Adopt("another") == nil {
		t.Fatal("a second cluster adopted the directories")
	}
}

func TestNoPowerCutMakesOurDirectoryLookForeign(t *testing.T) {
	for n, more := 1, true; more; n++ {
		r := &rig{t: t, disk: vfs.NewMem(uint64(n)), config: newConfig(t)}
		r.settings = r.config.Topic(nil)
		more = r.interrupt(n, func() error { r.disk.Kill(); return nil }, func() {
			if dirs, err := OpenDirs(r.disk.Mount(), r.config.LogDirs, 1); err == nil && dirs.Adopt("c") == nil {
				if r.m, err = Open(dirs, Options{Config: r.config}); err == nil {
					_, _ = r.m.Create(orders, r.settings)
				}
			}
		})
		r.powerCut()
		r.start()
		r.fill(1)
		r.restart()
		equal(t, "it has partitions", r.dirs.HasPartitions(), true)
		r.stop()
	}
}

func FuzzMetaProperties(f *testing.F) {
	f.Add("version=1\nnode.id=1\ncluster.id=x\ndirectory.id=" + protocol.FormatUUID(orders.TopicID))
	f.Add("version=${version}\nnode.id=\\u12")
	f.Fuzz(func(t *testing.T, text string) {
		fsys := vfs.NewMem(1).Mount()
		adopted(t, fsys, "/data", "cluster", 1)
		must(t, vfs.Replace(fsys, "/data/"+metaFile, []byte(text)))
		dirs, err := OpenDirs(fsys, []string{"/data"}, 1)
		if err != nil {
			equal(t, "that the refusal names the directory", strings.Contains(err.Error(), "/data"), true)
			return
		}
		equal(t, "that an accepted directory has a cluster", dirs.ClusterID() != "", true)
		must(t, dirs.Close())
	})
}
