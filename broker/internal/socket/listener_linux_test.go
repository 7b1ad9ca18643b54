package socket

import (
	"errors"
	"net"
	"testing"
)

func TestAClosedListenerFreesItsPortThoughAChildHoldsACopy(t *testing.T) {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	inherited, err := tcp.File()
	check(t, err)
	defer inherited.Close()
	// An open connection keeps the kernel from giving the port to anyone else.
	dialed, err := net.Dial("tcp", tcp.Addr().String())
	check(t, err)
	defer dialed.Close()
	accepted, err := tcp.Accept()
	check(t, err)
	defer accepted.Close()

	listener, ended := Listener{tcp}, make(chan error)
	go func() { _, err := listener.Accept(); ended <- err }()
	check(t, listener.Close())
	if err := <-ended; !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept ended with %v", err)
	}
	again, err := net.Listen("tcp", tcp.Addr().String())
	check(t, err)
	again.Close()
}
