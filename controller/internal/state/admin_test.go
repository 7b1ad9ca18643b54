package state

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// samples holds, for each API, a command and an item that succeed in sampleScript.
var samples = [][2]string{
	{"create", "u partitions=2 factor=2 set=(retention.ms=1)"},
	{"add-partitions", "t count=2"},
	{"delete", "t"},
	{"replace-configs", "topic=t set=(min.insync.replicas=3)"},
	{"alter-configs", "cluster append=(log.cleanup.policy=compact)"},
	{"elect", "t-0"},
	{"reassign", "t-0 to=(2,4)"},
	{"list-reassignments", "t-0"},
	{"update-features", "ottla.version level=1"},
	{"unregister-broker", ""},
	{"unregister-controller", ""},
}

// sampleScript has brokers and controllers 1 to 4, and t-0 on its way from 1 to 4.
func sampleScript(t testing.TB) *script {
	s := &script{cluster: newCluster(t, nil)}
	for id := range 4 {
		s.line(fmt.Sprint("restart ", id+1), "")
		s.line(fmt.Sprint("register-controller ", id+1), "")
	}
	s.line("create", "t assign=(1:2:3)")
	s.line("reassign", "t-0 to=(2,3,4)")
	return s
}

func (s *script) sample(i int) kmsg.Request {
	return s.request(samples[i][0], args{words: []string{"2"}}, samples[i][1])
}

func TestEveryVersionSucceedsAndFails(t *testing.T) {
	for i := range samples {
		s := sampleScript(t)
		req := s.sample(i)
		for version := range req.MaxVersion() + 1 {
			req.SetVersion(version)
			name := fmt.Sprintf("%s v%d", kmsg.NameForKey(req.Key()), version)
			_, resp := s.admin(req)
			if got := describeResponse(resp, nil); !strings.Contains(got, " ok") || strings.Contains(got, "_") {
				t.Errorf("%s: %s", name, got)
			}
			failed := received(t, req, ErrorResponse(overWire(t, req), kerr.RequestTimedOut, "no quorum"))
			got := describeResponse(failed, nil)
			if name == "ElectLeaders v0" { // it has no code for the whole request
				got = strings.TrimPrefix(got, "reply ok")
			}
			if !strings.Contains(got, "REQUEST_TIMED_OUT") || strings.Contains(got, " ok") {
				t.Errorf("%s, failed: %s", name, got)
			}
		}
	}
}

func TestOtherRequestsAreNotAnswered(t *testing.T) {
	req := kmsg.NewPtrMetadataRequest()
	if _, resp := sampleScript(t).Admin(req); resp != nil || ErrorResponse(req, kerr.NotController, "") != nil {
		t.Error("Metadata got a response")
	}
}

func TestSizesAreBounded(t *testing.T) {
	s := sampleScript(t)
	settings := func(count, size int) kmsg.Request {
		r := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker}
		for i := range count {
			r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{
				Name: fmt.Sprint("note", i), Value: new(strings.Repeat("x", size)),
			})
		}
		return &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{r}}
	}
	throttle := func(from int) kmsg.Request {
		list := "0:1"
		for i := range 3000 {
			list += fmt.Sprintf(";%d:1", from+i)
		}
		return s.request("alter-configs", args{}, "topic=t append=(leader.replication.throttled.replicas="+list+")")
	}
	d, _ := s.admin(throttle(1000))
	s.commit(d)
	for want, req := range map[string]kmsg.Request{
		"maximum value size": throttle(5000),
		"at most 1048576":    settings(40, maxSettingLength),
		"exceeds 8 MiB":      settings(300, maxSettingLength),
		"max allowed length": s.request("create", args{}, strings.Repeat("n", math.MaxInt16)),
		"Unable to find":     s.request("reassign", args{}, strings.Repeat("n", math.MaxInt16)+"-0"),
	} {
		d, resp := s.admin(req)
		if got := describeResponse(resp, nil); !strings.Contains(got, want) || len(d.Records) > 0 {
			t.Errorf("%d records and %s, want %q", len(d.Records), got, want)
		}
	}
}

func TestATopicCreatedAgainHasAnotherID(t *testing.T) {
	s := sampleScript(t)
	seen := map[protocol.TopicID]bool{}
	for range 100 {
		id := s.Image.Topic("t").ID
		if seen[id] || id[0]>>2 == 62 {
			t.Fatalf("id %s was used before, or starts with '-' in base64", id)
		}
		seen[id] = true
		s.line("delete", "t")
		s.line("create", "t")
	}
}

// TestRandomCommandsKeepTheInvariants mixes everything, unclean elections and changes of
// settings too. Two runs must also decide the same, whatever the order of maps.
func TestRandomCommandsKeepTheInvariants(t *testing.T) {
	commands := []string{
		"restart B", "restart B clean", "register B new-disk", "unfence B", "unfence B", "fence B B",
		"suspect B", "shut-down B", "unregister-broker B", "grow", "restore-preferred healthy=(B,B)",
		"change-isr t-0 isr=(B,B)", "change-isr t-0 isr=(B,B,B)", "change-isr t-0 isr=(1,2,3,4)",
		"resign t-0 from=B", "resign t-0 from=B damaged", "compare-logs 1=(B,B) 2=(B,B) 3=(B,B) 4=(-1,-1)",
		"elect", "elect type=1", "create|tB factor=B|__consumer_offsets partitions=2", "delete|tB|tB",
		"add-partitions|t count=B", "reassign|t-0 to=(B,B)|t-0 to=(B)", "reassign|t-0 to=(B,B,B)",
		"reassign|t-0 cancel", "alter-configs|cluster set=(min.insync.replicas=B)",
		"replace-configs|topic=t set=(min.insync.replicas=B)",
		"replace-configs|topic=t set=(unclean.leader.election.enable=true)",
	}
	run := func(seed uint64) string {
		s, random := sampleScript(t), rand.New(rand.NewPCG(seed, 0))
		for range 300 {
			line := commands[random.IntN(len(commands))]
			for strings.Contains(line, "B") {
				line = strings.Replace(line, "B", fmt.Sprint(1+random.IntN(4)), 1)
			}
			command, input, _ := strings.Cut(line, "|")
			s.line(command, strings.ReplaceAll(input, "|", "\n"))
		}
		s.checkSnapshot()
		return s.out.String() + string(s.Image.Snapshot())
	}
	for seed := range uint64(10) {
		if first, second := run(seed), run(seed); first != second {
			t.Fatalf("seed %d gave two different histories", seed)
		}
	}
}

// FuzzAdmin demands a response that decodes, and records that keep the invariants.
func FuzzAdmin(f *testing.F) {
	s := sampleScript(f)
	for i := range samples {
		req := s.sample(i)
		req.SetVersion(0)
		f.Add(uint8(i), uint8(0), req.AppendTo(nil))
		req.SetVersion(req.MaxVersion())
		f.Add(uint8(i), uint8(req.MaxVersion()), req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, api, version uint8, body []byte) {
		req := kmsg.RequestForKey(s.sample(int(api) % len(samples)).Key())
		req.SetVersion(int16(version) % (req.MaxVersion() + 1))
		if req.ReadFrom(body) != nil {
			return
		}
		c := &cluster{View: s.View, t: t}
		d, resp := c.Admin(req)
		received(t, req, resp)
		c.commit(d)
	})
}

// BenchmarkFailover measures the decisions that a broker's death and return cost.
func BenchmarkFailover(b *testing.B) {
	for _, size := range [][2]int{{1, 3000}, {5, 10_000}, {50_000, 1}} {
		c := newCluster(b, nil)
		for id := range int32(3) {
			c.join(c.process(id))
		}
		for n := range size[0] {
			d, _ := c.Admin(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{
				{Topic: fmt.Sprint("t", n), NumPartitions: int32(size[1]), ReplicationFactor: 3},
			}})
			var err error
			c.Image, err = c.Image.Apply(c.Image.Index()+1, d.Records)
			if err != nil {
				b.Fatal(err)
			}
		}
		var changes []ISRChange
		for t := range c.Image.Topics() {
			for i, p := range t.Partitions() {
				if p.Leader == 0 {
					changes = append(changes, c.proposal(t, i, []int32{0, 1}))
				}
			}
		}
		for name, decide := range map[string]func(){
			"fence":      func() { c.Fence("dead", 1) },
			"change ISR": func() { _, _, _ = c.AlterPartition(c.member(0), changes) },
			"upkeep":     func() { c.GrowInternalTopics(); c.RestorePreferred(func(int32) bool { return true }) },
		} {
			b.Run(fmt.Sprintf("%d topics of %d/%s", size[0], size[1], name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					decide()
				}
			})
		}
	}
}
