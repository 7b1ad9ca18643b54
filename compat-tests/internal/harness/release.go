package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// firstRelease is the commit of Ottla's first release, which has only format level 1.
const firstRelease = "44971650f000cb6f088af794569fc5328131f0de"

// FirstReleaseBinary returns the path of the first release's ottla binary. It builds that from the
// repository's history, once, into the user's cache.
func FirstReleaseBinary() (string, error) { return buildFirstReleaseOnce() }

var buildFirstReleaseOnce = sync.OnceValues(func() (string, error) {
	root, err := RepositoryRoot()
	if err != nil {
		return "", err
	}
	return buildCommit(root, firstRelease)
})

func buildCommit(repository, commit string) (_ string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "ottla", "releases")
	binary := filepath.Join(dir, "ottla-"+commit)
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	if err := runIn(repository, "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		return "", fmt.Errorf("commit %.7s is not in this copy of the repository; in a shallow clone, "+
			"run git fetch --unshallow: %w", commit, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	source, err := os.MkdirTemp(dir, "source-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(source)) }()
	archive, built := filepath.Join(source, "source.tar"), filepath.Join(source, "ottla")
	if err := runIn(repository, "git", "archive", "--output", archive, commit); err != nil {
		return "", err
	}
	if err := runIn(source, "tar", "-xf", archive); err != nil {
		return "", err
	}
	if err := runIn(source, "go", "build", "-trimpath", "-buildvcs=false", "-o", built, "./cmd/ottla"); err != nil {
		return "", err
	}
	// The binary gets its name only once it is whole, since other test processes may look for it.
	return binary, os.Rename(built, binary)
}

func runIn(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
