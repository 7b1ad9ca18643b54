package main

import (
	"strings"
	"testing"
)

const sampleMounts = `20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 0:30 / /tmp rw - tmpfs tmpfs rw
22 21 0:30 /systemd-private-1a-ottla.service-Xy/tmp /tmp rw - tmpfs tmpfs rw
23 22 8:2 /kafka /tmp/a\040disk rw - ext4 /dev/sda2 rw
`

func TestAPathBelongsToTheNearestAndLatestMount(t *testing.T) {
	for path, want := range map[string]string{
		"/var/lib/ottla":           "/",
		"/tmpdata":                 "/",
		"/tmp":                     "/systemd-private-1a-ottla.service-Xy/tmp",
		"/tmp/kraft-combined-logs": "/systemd-private-1a-ottla.service-Xy/tmp",
		"/tmp/a disk/logs":         "/kafka",
	} {
		if got := mountSource(sampleMounts, path); got != want {
			t.Errorf("%s is in %q, want %q", path, got, want)
		}
	}
}

func FuzzMountinfo(f *testing.F) {
	f.Add(sampleMounts, "/tmp/logs")
	f.Fuzz(func(t *testing.T, mountinfo, path string) {
		if source := mountSource(mountinfo, path); !strings.Contains(mountinfo, source) {
			t.Errorf("the source %q is made up", source)
		}
	})
}
