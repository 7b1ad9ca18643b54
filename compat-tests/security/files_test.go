package security

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestOtherUsersOfTheMachineCannotReadTheData(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla})
	own, n := drive.Connect(t, cluster), cluster.Node(1)
	own.CreateTopic(topic, 1, nil)
	own.Produce(&kgo.Record{Topic: topic})
	drive.Must(t, n.Stop())
	drive.Must(t, filepath.Walk(n.DataDir(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o007 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}
