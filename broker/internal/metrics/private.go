package metrics

import (
	"net"
	"net/http"
	"net/netip"
)

const refusal = "This node has logins or ACLs, so other hosts get only /healthz and /readyz. " +
	"To show them its metrics, which name every topic and group, set ottla.metrics.listen."

// Private returns a handler that gives other hosts only the health checks of next. bound is the
// address that the port listens on.
func Private(next http.Handler, bound net.Addr) http.Handler {
	own := addressOf(bound.String())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" && r.URL.Path != "/readyz" && !isFromThisHost(r, own) {
			http.Error(w, refusal, http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isFromThisHost decides by the socket's addresses, and never by a header.
//
// It requires loopback at both ends. The port forwarders of container runtimes and service meshes make
// other hosts' connections come from one of this host's addresses, so the source alone is not enough. A
// port that is bound to one address other than loopback accepts that address as the source instead.
func isFromThisHost(r *http.Request, bound netip.Addr) bool {
	local, known := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	client := addressOf(r.RemoteAddr)
	if !known || !client.IsValid() {
		return false
	}
	return client == bound || client.IsLoopback() && addressOf(local.String()).IsLoopback()
}

// addressOf returns the zero Addr for what is not IP:port.
func addressOf(hostPort string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(hostPort)
	return parsed.Addr().Unmap()
}
