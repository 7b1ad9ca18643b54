package guides

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"testing"
)

// ports replaces the loopback ports in a guide with free ones, so that scenarios can run in parallel
// and reach no server but their own.
//
// Only the last digit of a port is kept: all ports that begin with 919, for example, move to the same
// ten free ports. That also works for localhost:919$n, and for the consecutive ports of "ottla dev".
type ports struct {
	t        *testing.T
	prefixes map[string]string
	assigned map[string]string // whole addresses, which take precedence
}

func newPorts(t *testing.T) *ports { return &ports{t, map[string]string{}, map[string]string{}} }

func (p *ports) assign(inGuide, actual string) { p.assigned[inGuide] = actual }

func (p *ports) replace(text string) string {
	address := regexp.MustCompile(`localhost:(\d{3})(\d\b|\$n)`)
	return address.ReplaceAllStringFunc(text, func(match string) string {
		if actual, ok := p.assigned[match]; ok {
			return actual
		}
		parts := address.FindStringSubmatch(match)
		if p.prefixes[parts[1]] == "" {
			p.prefixes[parts[1]] = p.reserveTen()
		}
		return "localhost:" + p.prefixes[parts[1]] + parts[2]
	})
}

// reserveTen returns the first four digits of ten free ports, from 20000 to 23999. That is below the
// harness's ports. As in the harness, holding a UDP port is the reservation.
func (p *ports) reserveTen() string {
	for range 200 {
		prefix := fmt.Sprint(2000 + rand.IntN(400))
		reservation, err := net.ListenPacket("udp", "127.0.0.1:"+prefix+"0")
		if err != nil {
			continue
		}
		p.t.Cleanup(func() { reservation.Close() })
		if areFree(prefix) {
			return prefix
		}
	}
	p.t.Fatal("no ten free loopback ports")
	return ""
}

func areFree(prefix string) bool {
	for digit := range 10 {
		probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%s%d", prefix, digit))
		if err != nil {
			return false
		}
		probe.Close()
	}
	return true
}
