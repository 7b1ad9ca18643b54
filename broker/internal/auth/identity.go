// Package auth finds out who is at the other end of a connection: TLS, SASL, and the credentials
// with which this node logs in to the others. What a principal may do is decided elsewhere.
package auth

import (
	"net"
	"net/netip"
)

const userPrefix = "User:"

// Anonymous is the principal of a connection that proves nothing about itself.
const Anonymous = userPrefix + "ANONYMOUS"

// HostOf returns a client's IP address, as ACLs and quotas name it.
func HostOf(address net.Addr) string {
	host, _, _ := net.SplitHostPort(address.String())
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().WithZone("").String()
	}
	return host
}

// IsLoopback reports whether only this machine can reach host.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}
