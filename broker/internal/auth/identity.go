// Package auth finds out who is at the other end of a connection: TLS, SASL, and the credentials
// with which this node logs in to the others. What a principal may do is decided elsewhere.
package auth

import (
	"net"
	"net/netip"
)

// Anonymous is the principal of a connection that proves nothing about itself.
const Anonymous = "User:ANONYMOUS"

// An Identity says who sends the requests of a connection.
type Identity struct {
	Principal string // such as User:alice; it never changes once a request has been served
	Host      string // the client's IP address
	Listener  string
}

// Unknown returns the identity of a client that has only connected.
func Unknown(listener string, address net.Addr) Identity {
	host, _, _ := net.SplitHostPort(address.String())
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().WithZone("").String()
	}
	return Identity{Principal: Anonymous, Host: host, Listener: listener}
}
