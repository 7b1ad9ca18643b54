package acl

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

// withAudit gives a test an audit log, and a way to count the lines that hold a text.
func withAudit(t *testing.T, test func(a *Audit, expect func(text string, want int))) {
	testkit.Bubble(t, func(t *testing.T) {
		var log testkit.LogBuffer
		a := NewAudit(slog.New(slog.NewTextHandler(&log, nil)))
		defer a.Close()
		test(a, func(text string, want int) {
			t.Helper()
			synctest.Wait()
			if got := log.Count(text); got != want {
				t.Errorf("%d lines have %q, want %d, in:\n%.2000s", got, text, want, &log)
			}
		})
	})
}

func denial(user, topic string) Denial {
	return Denial{Client: Client{"User:" + user, "192.0.2.1"}, API: "Fetch", Operation: Read, Resource: Topic(topic)}
}

func TestARepeatedDenialIsLoggedOnceAWindowAndCounted(t *testing.T) {
	withAudit(t, func(a *Audit, expect func(string, int)) {
		const line = "audit=denied principal=User:eve host=192.0.2.1 api=Fetch operation=READ resource_type=TOPIC resource=t\n"
		for range 1000 {
			a.Denied(denial("eve", "t"))
		}
		expect(line, 1)
		time.Sleep(auditWindow)
		expect("audit=omitted principal=User:eve denials=999 changes=0", 1)
		a.Denied(denial("eve", "t"))
		expect(line, 2)
		if a.Denials() != 1001 || a.Omitted() != 999 {
			t.Errorf("counted %d denials, %d omitted", a.Denials(), a.Omitted())
		}
	})
}

func TestAFloodHidesNeitherOtherPrincipalsNorChangesToTheCluster(t *testing.T) {
	withAudit(t, func(a *Audit, expect func(string, int)) {
		eve := denial("eve", "").Client
		for i := range 2 * changesPerPrincipal {
			a.Denied(denial("eve", fmt.Sprint(i)))
			a.Changed(Change{Client: eve, Resource: Topic(fmt.Sprint(i))})
		}
		a.Denied(denial("bob", "t"))
		a.Changed(Change{Client: eve, Resource: Cluster()})
		expect("audit=denied principal=User:eve", denialsPerPrincipal)
		expect("audit=denied principal=User:bob", 1)
		expect("audit=changed", changesPerPrincipal+1)
		expect("resource=kafka-cluster", 1)
	})
}

func TestManyPrincipalsAreBoundedToo(t *testing.T) {
	withAudit(t, func(a *Audit, expect func(string, int)) {
		for i := range 10 * principalsPerWindow {
			a.Denied(denial(fmt.Sprint(i), "t"))
		}
		expect("audit=denied", principalsPerWindow+denialsPerPrincipal)
	})
}

func TestANameCannotForgeALineOrMakeALongOne(t *testing.T) {
	withAudit(t, func(a *Audit, expect func(string, int)) {
		a.Denied(denial("eve", "t\nlevel=INFO"+strings.Repeat("x", 30_000)))
		expect("\n", 1)
		expect(strings.Repeat("x", maxAuditedText), 0)
	})
}
