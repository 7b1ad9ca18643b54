package quota

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
)

func configOf(t *testing.T, settings map[string]string) *config.Config {
	cfg, _, err := config.New(settings)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// quotasOf gives each entity one quota.
func quotasOf(t *testing.T, name string, rates map[metadata.Entity]float64) metadata.Quotas {
	records := []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: 1}}
	for entity, rate := range rates {
		records = append(records, &metadata.SetQuotas{Entity: entity, Values: map[string]float64{name: rate}})
	}
	image, err := metadata.Empty().Apply(1, records)
	if err != nil {
		t.Fatal(err)
	}
	return image.Quotas()
}

func eachClient(t *testing.T, rate float64) metadata.Quotas {
	return quotasOf(t, metadata.ProducerByteRate, map[metadata.Entity]float64{{ClientID: metadata.DefaultName()}: rate})
}

func TestTheMostSpecificQuotaAppliesAndSaysWhoSharesIt(t *testing.T) {
	user, id, fallback := metadata.Named("u"), metadata.Named("c"), metadata.DefaultName()
	order := []metadata.Entity{
		{User: user, ClientID: id}, {User: user, ClientID: fallback}, {User: user},
		{User: fallback, ClientID: id}, {User: fallback, ClientID: fallback}, {User: fallback},
		{ClientID: id}, {ClientID: fallback},
	}
	for first, entity := range order {
		rates := map[metadata.Entity]float64{}
		for i := first; i < len(order); i++ {
			rates[order[i]] = float64(i + 1)
		}
		m, quotas := NewManager(configOf(t, nil)), quotasOf(t, metadata.ProducerByteRate, rates)
		bucket := func(principal, id string) *Bucket {
			return m.Meters(nil, quotas, principal, []byte(id)).Bucket(Produce)
		}
		own := bucket("User:u", "c")
		if own.rate != float64(first+1) || bucket("User:u", "c") != own {
			t.Errorf("%v: the rate is that of entity %v, or a second connection has its own", entity, own.rate-1)
		}
		if shared := bucket("User:u", "other") == own; shared == entity.ClientID.Present {
			t.Errorf("%v: shared with another id: %v", entity, shared)
		}
		if shared := bucket("User:other", "c") == own; shared == entity.User.Present {
			t.Errorf("%v: shared with another user: %v", entity, shared)
		}
		if m.Meters(nil, quotas, "User:u", []byte("c")).Bucket(Fetch) != nil {
			t.Errorf("%v: fetches are limited too", entity)
		}
	}
}

func TestConnectionsThatPauseAsToldGetTheirQuotaTogether(t *testing.T) {
	const rate, seconds = 5e6, 100
	for _, sizes := range [][]float64{{1000}, {1 << 20}, {16 << 10, 16 << 10, 1 << 20, 8 << 20}} {
		testkit.Bubble(t, func(t *testing.T) {
			m, quotas, end := NewManager(configOf(t, nil)), eachClient(t, rate), time.Now().Add(seconds*time.Second)
			var sent atomic.Int64
			var clients sync.WaitGroup
			for _, size := range sizes {
				clients.Go(func() {
					for meters := m.Meters(nil, quotas, "User:u", nil); time.Now().Before(end); time.Sleep(meters.Throttle(Produce)) {
						meters.Bucket(Produce).Take(size, time.Now())
						sent.Add(int64(size))
					}
				})
			}
			clients.Wait()
			if got := float64(sent.Load()) / seconds; got < rate || got > 1.04*rate {
				t.Errorf("requests of %v bytes got %.0f bytes a second", sizes, got)
			}
		})
	}
}

func TestIdlenessSavesUpOneWindowAndDebtIsBounded(t *testing.T) {
	start := time.Now()
	b, later := NewBucket(100, time.Second, start), start.Add(time.Hour)
	b.Take(300, later)
	if b.Debt(later) != 2*time.Second {
		t.Errorf("the debt is %v", b.Debt(later))
	}
	for range 3 {
		b.Take(math.MaxFloat64, later)
	}
	if b.Debt(later) != maxDebt {
		t.Errorf("the debt is %v", b.Debt(later))
	}
}

func TestASteadyConnectionLooksNothingUpAndANewRateStartsWithAFullBucket(t *testing.T) {
	m, quotas, id := NewManager(configOf(t, nil)), eachClient(t, 1), []byte(strings.Repeat("c", 100))
	meters := m.Meters(nil, quotas, "User:u", id)
	m.mu.Lock()
	allocations := testing.AllocsPerRun(100, func() {
		meters = m.Meters(meters, quotas, "User:u", id)
		meters.Bucket(Produce).Take(1000, time.Now())
		meters.Throttle(Produce)
	})
	m.mu.Unlock()
	if allocations > 0 || meters.Throttle(Produce) == 0 {
		t.Errorf("%v allocations, and a pause of %v", allocations, meters.Throttle(Produce))
	}
	if pause := m.Meters(meters, eachClient(t, 2), "User:u", id).Throttle(Produce); pause > 0 {
		t.Errorf("a pause of %v", pause)
	}
}

func TestMadeUpIDsShareABucketUntilIdleOnesAreDropped(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		m, quotas := NewManager(configOf(t, nil)), eachClient(t, 1)
		meters := func(last *Meters, id string) *Meters { return m.Meters(last, quotas, "User:u", []byte(id)) }
		idle, debtor := meters(nil, "idle"), meters(nil, "debtor\xff")
		debtor.Bucket(Produce).Take(100, time.Now())
		debtor.Throttle(Produce)
		for i := range maxBuckets {
			m.buckets[bucketKey{clientID: metadata.Named(fmt.Sprint(i))}] = NewBucket(1, time.Second, time.Now())
		}
		if meters(nil, "a").Bucket(Produce) != meters(nil, "b").Bucket(Produce) {
			t.Error("the buckets are not bounded")
		}

		time.Sleep(crowdedSweepEvery)
		if fresh := meters(nil, "idle"); len(m.buckets) != 2 || meters(idle, "idle").Bucket(Produce) != fresh.Bucket(Produce) {
			t.Errorf("%d buckets are left, or an old connection keeps one that was dropped", len(m.buckets))
		}
		if pause := meters(debtor, "debtor\xff").Throttle(Produce); pause != 89*time.Second {
			t.Errorf("the debtor pauses for %v", pause)
		}
		if got, want := m.MostThrottled(5), []Throttling{{Kind: Produce, ClientID: "debtor?", Time: 188 * time.Second}}; !slices.Equal(got, want) {
			t.Errorf("throttled: %v", got)
		}
	})
}

// admissions describes what becomes of count connections from an address, which all stay open.
func admissions(c *Connections, address string, count int, cfg *config.Config, quotas metadata.Quotas) string {
	var outcomes []string
	for range count {
		delay, _, err := c.Admit(netip.MustParseAddr(address), cfg, quotas)
		outcomes = append(outcomes, delay.String())
		if err != nil {
			outcomes[len(outcomes)-1] = "refused"
		}
	}
	return strings.Join(outcomes, " ")
}

func TestConnectionsAreLimitedByAddressAndByRate(t *testing.T) {
	rates := quotasOf(t, metadata.ConnectionCreationRate, map[metadata.Entity]float64{
		{IP: metadata.DefaultName()}: 2, {IP: metadata.Named("192.0.2.2")}: 1,
	})
	for name, c := range map[string]struct {
		settings      map[string]string
		quotas        metadata.Quotas
		first, second string
	}{
		"count": {
			settings: map[string]string{"max.connections.per.ip": "2", "max.connections.per.ip.overrides": "192.0.2.2:0,[::1]:9"},
			first:    "0s 0s refused refused refused", second: "refused refused refused",
		},
		"rate of an address": {quotas: rates, first: "0s 0s 500ms 1s refused", second: "0s 1s refused"},
		"rate of the broker": {
			settings: map[string]string{"max.connection.creation.rate": "4"}, quotas: rates,
			first: "0s 0s 500ms 1s refused", second: "250ms 1s refused",
		},
	} {
		testkit.Bubble(t, func(t *testing.T) {
			connections, cfg := NewConnections(), configOf(t, c.settings)
			first, second := admissions(connections, "192.0.2.1", 5, cfg, c.quotas), admissions(connections, "192.0.2.2", 3, cfg, c.quotas)
			if first != c.first || second != c.second {
				t.Errorf("%s: %q and then %q", name, first, second)
			}
			time.Sleep(time.Minute)
			connections.release(netip.MustParseAddr("192.0.2.1"))
			if again := admissions(connections, "192.0.2.1", 1, cfg, c.quotas); again != "0s" || len(connections.rates) > 1 {
				t.Errorf("%s: later %s, with %d rates kept", name, again, len(connections.rates))
			}
		})
	}
}
