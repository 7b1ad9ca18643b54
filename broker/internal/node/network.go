package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/ottla-dev/ottla/broker/internal/socket"
	"github.com/ottla-dev/ottla/config"
)

// A Network is how a node listens and connects. Tests use one in memory.
type Network interface {
	Listen(address string) (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// TCP is the real Network.
type TCP struct{}

// Listen binds host:port.
func (TCP) Listen(address string) (net.Listener, error) {
	var lc net.ListenConfig
	lc.SetMultipathTCP(false) // Go enables it by default, and it makes sendfile slower
	l, err := lc.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	return socket.Listener{Listener: l}, nil
}

// Dial connects to host:port.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", address)
	return socket.Quiet(conn), err
}

// A listener is a bound port, with its advertised address complete.
type listener struct {
	config.Listener
	socket net.Listener
}

func (l listener) advertised() string {
	return net.JoinHostPort(l.AdvertisedHost, strconv.Itoa(l.AdvertisedPort))
}

// local is where a client on this machine reaches the listener.
func (l listener) local() string {
	host := l.Host
	if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
		host = "localhost"
	}
	return net.JoinHostPort(host, strconv.Itoa(l.Port))
}

func bind(network Network, configured config.Listener) (listener, error) {
	address := net.JoinHostPort(configured.Host, strconv.Itoa(configured.Port))
	socket, err := network.Listen(address)
	if err != nil {
		return listener{}, listenError(address, "listener "+configured.Name, "listeners (--listen)", err)
	}
	l := listener{Listener: configured, socket: socket}
	_, port, _ := net.SplitHostPort(socket.Addr().String())
	l.Port, _ = strconv.Atoi(port)
	if l.AdvertisedPort == 0 {
		l.AdvertisedPort = l.Port
	}
	if l.AdvertisedHost == "" {
		l.AdvertisedHost, err = os.Hostname()
		if err != nil {
			socket.Close()
			return listener{}, fmt.Errorf("cannot find this machine's name: set advertised.listeners: %w", err)
		}
	}
	return l, nil
}

func listenError(address, purpose, setting string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("cannot bind %s for %s: %w; stop what is using the port, or change %s",
			address, purpose, syscall.EADDRINUSE, setting)
	}
	return fmt.Errorf("cannot bind %s for %s: %w; check %s", address, purpose, err, setting)
}
