package harness

import (
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// awaitStop follows a SIGSTOP, after which the threads of a child may run on for a while.
func awaitStop(pid int) error {
	for end := time.Now().Add(startStopTimeout); time.Now().Before(end); time.Sleep(time.Millisecond) {
		var stop unix.Siginfo
		if err := unix.Waitid(unix.P_PID, pid, &stop, unix.WSTOPPED|unix.WNOWAIT|unix.WNOHANG, nil); err != nil {
			return fmt.Errorf("wait for process %d to stop: %w", pid, err)
		}
		if stop.Signo != 0 {
			return nil
		}
	}
	return fmt.Errorf("process %d did not stop within %v", pid, startStopTimeout)
}
