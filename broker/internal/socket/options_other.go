//go:build !linux

package socket

import "syscall"

const unsentLevel, unsentOption = syscall.SOL_SOCKET, syscall.SO_SNDBUF
