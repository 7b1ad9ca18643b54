package socket

import "golang.org/x/sys/unix"

const unsentLevel, unsentOption = unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT
