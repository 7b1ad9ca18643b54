package harness

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"
)

const installTimeout = 15 * time.Minute

var installations = struct {
	sync.Mutex
	byCommand map[string]func() error
}{byCommand: map[string]func() error{}}

// Install runs a command that installs a tool, once in this process. Call it before starting the
// tool, so that no wait for the tool's work includes its download.
func Install(command ...string) error {
	line := strings.Join(command, " ")
	installations.Lock()
	install, known := installations.byCommand[line]
	if !known {
		install = sync.OnceValue(func() error {
			ctx, cancel := context.WithTimeout(context.Background(), installTimeout)
			defer cancel()
			cmd := exec.CommandContext(ctx, command[0], command[1:]...)
			cmd.WaitDelay = time.Second
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", line, err, output)
			}
			return nil
		})
		installations.byCommand[line] = install
	}
	installations.Unlock()
	return install()
}
