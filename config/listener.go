package config

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Listener is an address that the node binds, and the address that others are given for it.
type Listener struct {
	Name           string // in upper case
	Host           string // "" is every interface
	Port           int    // 0 is any free port
	AdvertisedHost string // "" if neither setting names a host: the node then uses its host name
	AdvertisedPort int    // 0 stands for the port that was bound
	Controller     bool
}

var (
	listenerNamePattern = regexp.MustCompile(`^[A-Z0-9_.-]{1,100}$`)
	hostPattern         = regexp.MustCompile(`^[A-Za-z0-9_.%:-]{0,255}$`)
)

func parseListeners(setting string, v value) ([]Listener, error) {
	var listeners []Listener
	for _, item := range v.list() {
		name, address, found := strings.Cut(item, "://")
		name = strings.ToUpper(name)
		if !found || !listenerNamePattern.MatchString(name) {
			return nil, invalid(setting, "has %q, but each listener must be NAME://host:port, "+
				"such as %s", truncate(item), defaultListener)
		}
		host, port, err := splitAddress(address)
		if err != nil {
			return nil, invalid(setting, "has %q, but %v", truncate(item), err)
		}
		if slices.ContainsFunc(listeners, func(l Listener) bool { return l.Name == name }) {
			return nil, invalid(setting, "names %s twice: give each listener its own name", name)
		}
		listeners = append(listeners, Listener{Name: name, Host: host, Port: port})
	}
	return listeners, nil
}

func formatListeners(listeners []Listener) string {
	items := make([]string, len(listeners))
	for i, l := range listeners {
		items[i] = l.Name + "://" + joinAddress(l.Host, l.Port)
	}
	return strings.Join(items, ",")
}

func splitAddress(address string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil || !hostPattern.MatchString(host) {
		return "", 0, errors.New("an address looks like localhost:9092, :9092 or [::1]:9092")
	}
	n, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, errors.New("a port is a number from 0 to 65535")
	}
	return host, int(n), nil
}

func joinAddress(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}

func isDialable(address string) bool {
	host, port, err := splitAddress(address)
	return err == nil && host != "" && port != 0
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.IsUnspecified()
}

// overlap reports whether two hosts certainly cannot bind the same port.
func overlap(a, b string) bool { return a == b || isWildcard(a) || isWildcard(b) }
