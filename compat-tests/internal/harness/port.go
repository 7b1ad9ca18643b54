package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// The range lies below the ports that kernels give to outgoing connections, so a client cannot
// take a node's port while the node restarts.
const firstPort, portCount = 24000, 8000

// A Port is a loopback TCP port that no other user of this package will pick until it is released.
type Port struct {
	// Holding the UDP port of the same number is the reservation: other processes see it, it
	// leaves the TCP port free, and it ends with this process.
	reservation net.PacketConn
}

// ReservePort finds a free port.
func ReservePort() (Port, error) {
	for range 200 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		// While this process forks, the child holds the probe open until it execs. A node binds
		// only after its own exec and start-up, which takes longer.
		probe, err := net.Listen("tcp", address)
		if err != nil {
			reservation.Close()
			continue
		}
		probe.Close()
		return Port{reservation}, nil
	}
	return Port{}, errors.New("no free loopback port")
}

// Addr returns host:port.
func (p Port) Addr() string { return p.reservation.LocalAddr().String() }

// Release ends the reservation. It does nothing to the zero Port.
func (p Port) Release() {
	if p.reservation != nil {
		p.reservation.Close()
	}
}
