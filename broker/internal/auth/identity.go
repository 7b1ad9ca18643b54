// Package auth authenticates connections with TLS and SASL, and logs this node in to other nodes. It is
// the counterpart of Kafka's channel builders and SaslServerAuthenticator. Package acl decides what the
// resulting principal may do.
//
// Start at [Listener], of which a node opens one for each listener name. An accepted connection uses it
// in this order:
//
//  1. Package server does the TLS handshake, with the configuration from [Listener.ServerTLS] (tls.go).
//  2. Without SASL, [Listener.PrincipalOf] derives the principal from the client's certificate, if there
//     is one.
//  3. With SASL, package api drives a [Login] (login.go). The mechanisms are in plain.go, scram.go and
//     oauth.go.
//  4. Before every request, package api checks that the credential has not been revoked (revocation.go).
//     Unlike in Kafka, a connection ends when its certificate, stored password or token signing key stops
//     being valid.
//
// Connections to other nodes use dial.go. Keystores and truststores are read again when their files
// change.
package auth

import (
	"net"
	"net/netip"
)

const userPrefix = "User:"

// Anonymous is the principal of a connection with neither a client certificate nor a SASL login.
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
