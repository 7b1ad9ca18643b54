package metrics

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
)

func TestAPrivatePortGivesOtherHostsOnlyTheHealthChecks(t *testing.T) {
	tcp := func(host string) net.Addr {
		return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(host), 9644))
	}
	everything := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	for name, c := range map[string]struct {
		bound, local, client string
		want                 int
	}{
		"loopback":                   {"::", "127.0.0.1", "127.0.0.1", http.StatusOK},
		"loopback in IPv6":           {"::", "::1", "::1", http.StatusOK},
		"the port's only address":    {"192.0.2.1", "192.0.2.1", "192.0.2.1", http.StatusOK},
		"another host":               {"::", "192.0.2.1", "192.0.2.9", http.StatusForbidden},
		"another host, one address":  {"192.0.2.1", "192.0.2.1", "192.0.2.9", http.StatusForbidden},
		"a container's forwarder":    {"::", "192.0.2.1", "192.0.2.1", http.StatusForbidden},
		"a sidecar of a mesh":        {"::", "192.0.2.1", "127.0.0.6", http.StatusForbidden},
		"a rule that maps addresses": {"::", "127.0.0.1", "192.0.2.9", http.StatusForbidden},
	} {
		for path, want := range map[string]int{
			"/healthz": http.StatusOK, "/readyz": http.StatusOK,
			"/metrics": c.want, "/metrics/cluster": c.want, "/debug/pprof/heap": c.want, "/readyz/../metrics": c.want,
		} {
			ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, tcp(c.local))
			request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
			request.RemoteAddr = tcp(c.client).String()
			request.Header.Set("X-Forwarded-For", "127.0.0.1")
			Private(everything, tcp(c.bound)).ServeHTTP(response, request)
			if response.Code != want {
				t.Errorf("%s: %s gave %d, want %d", name, path, response.Code, want)
			}
		}
	}
}
