package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/config"
)

const readOnlyAdvice = "under systemd, set log.dirs=/var/lib/ottla, or name the directory in the unit's " +
	"ReadWritePaths unless it is in /tmp, which does not last"

// checkSandbox refuses to keep data in the private /tmp of a systemd service, which is deleted
// whenever the service stops. Kafka's stock settings put log.dirs in /tmp.
func checkSandbox(settings map[string]string) error {
	cfg, _, err := config.New(settings)
	if err != nil {
		return err
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // a system without this file has no systemd
	for _, dir := range append(slices.Clone(cfg.LogDirs), cfg.MetadataDir) {
		if strings.Contains(mountSource(string(mounts), realPath(dir)), "/systemd-private-") {
			return fmt.Errorf("the data directory %q is in this service's private /tmp (PrivateTmp), which systemd "+
				"deletes at each stop: set log.dirs to a directory that lasts, such as /var/lib/ottla", dir)
		}
	}
	return nil
}

// realPath resolves the links in as much of path as exists.
func realPath(path string) string {
	path, _ = filepath.Abs(path) // without a working directory, the start fails anyway
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

// mountSource finds the mount that contains path, and returns the directory of its file system that is
// mounted there. mountinfo has the format of proc_pid_mountinfo(5).
func mountSource(mountinfo, path string) (source string) {
	const sourceField, pointField = 3, 4
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var nearest string
	for line := range strings.Lines(mountinfo) {
		fields := strings.Split(line, " ")
		if len(fields) <= pointField {
			continue
		}
		point := strings.TrimSuffix(unescape(fields[pointField]), "/") + "/"
		if strings.HasPrefix(path+"/", point) && len(point) >= len(nearest) {
			nearest, source = point, fields[sourceField]
		}
	}
	return source
}
