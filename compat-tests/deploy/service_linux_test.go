package deploy_test

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

func serveIn(t *testing.T, dataDir, address string) *exec.Cmd {
	return command("", nil, ottlaBinary(t), "--data-dir", dataDir, "--listen", address, "--metrics-listen", "off")
}

// wantNoStart runs a node that must end by itself, and say why.
func wantNoStart(t *testing.T, cmd *exec.Cmd, reasons ...string) {
	t.Helper()
	node := drive.Start(t, cmd)
	drive.Eventually(t, func(context.Context) error {
		if strings.Contains(node.Stdout(), "Ottla is ready") {
			t.Fatal("the node serves")
		}
		if !strings.Contains(node.Stderr(), "ottla: ") {
			return errors.New("it has not failed")
		}
		return nil
	})
	wantAll(t, node.Stderr(), reasons...)
}

// A directory of the test stands for /tmp, and is mounted as systemd would mount that.
func TestAServiceKeepsNoDataInTmp(t *testing.T) {
	if regexp.MustCompile(`(?m)^(PrivateTmp|DynamicUser)=`).MatchString(read(t, inRepository(t, "config/deploy/ottla.service"))) {
		t.Error("the unit has a private /tmp")
	}
	tmp := t.TempDir()
	logs := filepath.Join(tmp, "kraft-combined-logs")
	t.Run("read-only, as in the unit", func(t *testing.T) {
		setUp := "mount --bind " + tmp + " " + tmp + "; mount -o remount,bind,ro " + tmp
		wantNoStart(t, inNamespace(t, "--mount", setUp, serveIn(t, logs, drive.FreeAddr(t))), logs, "/var/lib/ottla", "ReadWritePaths")
	})
	t.Run("private, as in an older unit", func(t *testing.T) {
		private := filepath.Join(t.TempDir(), "systemd-private-0123-ottla.service-AbCdEf", "tmp")
		setUp := "mkdir -p " + private + "; mount --bind " + private + " " + tmp
		wantNoStart(t, inNamespace(t, "--mount", setUp, serveIn(t, logs, drive.FreeAddr(t))), logs, "PrivateTmp", "/var/lib/ottla")
	})
}

func TestNoCommonSignalIsACrash(t *testing.T) {
	start := func(t *testing.T, wrapper ...string) (node *drive.Program, wantServing func()) {
		address := drive.FreeAddr(t)
		args := append(wrapper, serveIn(t, t.TempDir(), address).Args...)
		node = drive.Start(t, command("", nil, args[0], args[1:]...))
		awaitOutput(t, node, "Ottla is ready")
		return node, func() { drive.Run(t, command("", nil, ottlaBinary(t), "produce", "orders", "tea", "-b", address)) }
	}
	t.Run("SIGHUP stops cleanly", func(t *testing.T) {
		node, wantServing := start(t, "env", "--default-signal=HUP")
		wantServing()
		node.Signal(syscall.SIGHUP)
		node.Wait()
	})
	t.Run("SIGHUP under nohup does nothing", func(t *testing.T) {
		node, wantServing := start(t, "nohup")
		node.Signal(syscall.SIGHUP)
		wantServing()
	})
	t.Run("SIGQUIT prints the stacks", func(t *testing.T) {
		node, wantServing := start(t)
		node.Signal(syscall.SIGQUIT)
		drive.Eventually(t, func(context.Context) error {
			if !strings.Contains(node.Stderr(), "goroutine 1 ") {
				return errors.New("it has printed no stacks")
			}
			return nil
		})
		wantServing()
	})
}
