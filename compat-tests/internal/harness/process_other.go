//go:build !linux

package harness

import "os/exec"

// dieWithParent has no equivalent here. Children share the test's process group, so an interrupt
// from the terminal still reaches them.
func dieWithParent(*exec.Cmd) {}

func awaitStop(int) error { return nil }
