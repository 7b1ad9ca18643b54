package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// TestScripts runs the scenarios in testdata. After a deliberate change,
// "go test -run Scripts -rewrite" updates their expected output.
//
// The commands are start and the cases of run and request. Arguments with a dot in their name
// are settings. A partition prints as its state, with leader=BROKER/LEADER EPOCH, and
// then the reason for it.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			s.out.Reset()
			if a := parseArgs(data.CmdArgs); data.Cmd == "start" {
				s.start(t, a)
			} else {
				s.run(data.Cmd, a, data.Input)
			}
			s.checkSnapshot()
			if s.out.Len() == 0 {
				return "no change"
			}
			return s.out.String()
		})
	})
}

type script struct {
	*cluster
	out strings.Builder

	// slowLeaders makes leaders hand over and confirm syncs only when the script says so, and not at once.
	slowLeaders bool
	maxLevel    int32 // the default for the argument max-level
}

// args are the arguments of a command: words, and name=value or name=(a,b).
type args struct {
	words []string
	named map[string][]string
}

func parseArgs(all []datadriven.CmdArg) args {
	a := args{named: map[string][]string{}}
	for _, arg := range all {
		if arg.Vals == nil {
			a.words = append(a.words, arg.Key)
		} else {
			a.named[arg.Key] = arg.Vals
		}
	}
	return a
}

func (a args) has(word string) bool { return slices.Contains(a.words, word) }

func (a args) ids(name string) []int32 { return numbers(a.named[name]) }

func (a args) number(name string, otherwise int32) int32 {
	if values := a.ids(name); len(values) > 0 {
		return values[0]
	}
	return otherwise
}

func (a args) id() int32 { return numbers(a.words)[0] }

func (s *script) levels(a args) metadata.Levels {
	return metadata.Levels{
		Min: format.Level(a.number("min-level", 1)), Max: format.Level(a.number("max-level", cmp.Or(s.maxLevel, 2))),
	}
}

func (a args) settings() map[string]string {
	settings := map[string]string{}
	for name, values := range a.named {
		if strings.Contains(name, ".") {
			settings[name] = strings.Join(values, ",")
		}
	}
	return settings
}

func numbers(words []string) []int32 {
	all := []int32{}
	for _, word := range words {
		if n, err := strconv.ParseInt(word, 10, 32); err == nil {
			all = append(all, int32(n))
		}
	}
	return all
}

// splitPartition reads "orders-0".
func splitPartition(word string) (topic string, index int32) {
	i := strings.LastIndex(word, "-")
	return word[:i], numbers([]string{word[i+1:]})[0]
}

func (s *script) parse(line string) (command string, a args) {
	command, parsed, err := datadriven.ParseLine(strings.TrimSpace(line))
	if err != nil {
		s.t.Fatal(err)
	}
	return command, parseArgs(parsed)
}

// line runs one command that a test has built, and that is not from a script file.
func (s *script) line(line, input string) {
	command, a := s.parse(line)
	s.run(command, a, input)
}

func (s *script) run(command string, a args, input string) {
	switch command {
	case "configure": // another controller takes over, with these static settings
		s.configure(a.settings())
	case "register":
		s.register(a)
	case "restart":
		s.register(a)
		s.commitAndPrint(s.Unfence(s.member(a.id())))
	case "register-controller":
		c := metadata.Controller{ID: a.id(), IsBroker: a.has("broker"), Levels: s.levels(a)}
		s.commitAndPrint(s.RegisterController(c))
	case "unfence":
		s.commitAndPrint(s.Unfence(s.sender(a, a.id())))
	case "fence":
		s.commitAndPrint(s.Fence("fenced", numbers(a.words)...), nil)
	case "suspect":
		s.commitAndPrint(s.Suspect("suspected", a.id()), nil)
	case "shut-down":
		s.commitAndPrint(s.ShutDown(s.sender(a, a.id())))
	case "leave":
		var departures []Departure
		for _, id := range s.partitionIDs(a) {
			epoch := a.number("leader-epoch", s.Image.TopicByID(id.TopicID).Partition(id.Partition).LeaderEpoch)
			d := Departure{PartitionID: id, LeaderEpoch: epoch, Lacking: a.ids("lacking")}
			if end := a.ids("end"); len(end) > 0 {
				d.End = metadata.LogEnd{LastEpoch: end[0], Offset: int64(end[1])}
			}
			departures = append(departures, d)
		}
		s.commitAndPrint(s.Leave(s.sender(a, a.id()), departures))
	case "repeat-handovers":
		s.commitAndPrint(s.RepeatHandovers(), nil)
	case "change-isr":
		s.changeISR(a)
	case "resign":
		resign := s.Withdraw
		if a.has("damaged") {
			resign = s.Resign
		}
		s.commitAndPrint(resign(s.sender(a, a.number("from", -1)), s.partitionIDs(a)))
	case "reinstate":
		s.commitAndPrint(s.Reinstate(s.sender(a, a.number("from", -1)), s.partitionIDs(a)))
	case "compare-logs":
		s.compareLogs(a)
	case "restore-preferred":
		healthy := func(id int32) bool { return slices.Contains(a.ids("healthy"), id) }
		s.commitAndPrint(s.RestorePreferred(healthy), nil)
	case "maintain":
		s.commitAndPrint(s.ApplyStaticSettings(), nil)
	case "grow":
		s.commitAndPrint(s.GrowInternalTopics(), nil)
	case "skip-ahead":
		s.commitAndPrint(s.SkipAhead(), nil)
	case "producer-ids":
		d, first, count, err := s.AllocateProducerIDs(s.sender(a, a.id()))
		s.commitAndPrint(d, err)
		if err == nil {
			s.printf("%d ids from %d", count, first)
		}
	default:
		d, resp := s.admin(s.request(command, a, input))
		s.out.WriteString(describeResponse(resp, a.named["show"]))
		s.commitAndPrint(d, nil)
	}
}

// start makes a cluster of live brokers and, given replicas, the partition t-0.
func (s *script) start(t *testing.T, a args) {
	s.cluster, s.slowLeaders = newCluster(t, a.settings()), a.has("slow-leaders")
	s.maxLevel = a.number("max-level", 0)
	if voters := a.ids("voters"); len(voters) > 0 {
		s.Voters = voters
	}
	for i, id := range a.ids("brokers") {
		b := s.process(id)
		b.Levels = s.levels(a)
		if racks := a.named["racks"]; racks != nil {
			b.Rack = racks[i]
		}
		s.join(b)
	}
	if replicas := a.named["replicas"]; replicas != nil {
		d, _ := s.admin(s.request("create", args{}, "t assign="+strings.Join(replicas, ":")))
		s.commit(d)
		s.printf("t-0 %s", describePartition(s.Image.Topic("t").Partition(0)))
	} else {
		s.printf("ok")
	}
}

// sender is a broker's current process or, with "stale", an earlier one.
func (s *script) sender(a args, id int32) BrokerProcess {
	m := s.member(id)
	if a.has("stale") {
		m.BrokerEpoch--
	}
	return m
}

func (s *script) register(a args) {
	b, previousEpoch := s.process(a.id()), int64(-1)
	b.Levels = s.levels(a)
	if a.has("clean") {
		previousEpoch = s.sender(a, b.ID).BrokerEpoch
	}
	if a.has("new-disk") {
		b.Directories = [][16]byte{b.Incarnation}
		b.Directories[0][1] = 1
	}
	if a.has("again") {
		b = *s.Image.Broker(b.ID)
	}
	s.commitAndPrint(s.RegisterBroker(b, previousEpoch))
}

func (s *script) changeISR(a args) {
	name, index := splitPartition(a.words[0])
	t, leader := s.Image.Topic(name), int32(1)
	if t == nil {
		t = &metadata.Topic{}
	} else if p := t.Partition(index); p != nil {
		leader = p.Leader
	}
	change := s.proposal(t, index, a.ids("isr"))
	change.LeaderEpoch = a.number("leader-epoch", change.LeaderEpoch)
	change.PartitionEpoch = a.number("epoch", change.PartitionEpoch)
	for i, m := range change.ISR {
		if slices.Contains(a.ids("restarted"), m.ID) {
			change.ISR[i].BrokerEpoch--
		}
	}
	if successor := a.ids("successor"); len(successor) > 0 {
		change.Successor = &successor[0]
	}
	change.Synced = a.has("synced")
	changes := []ISRChange{change}
	if a.has("twice") {
		changes = append(changes, change)
	}
	d, errs, err := s.AlterPartition(s.sender(a, a.number("from", leader)), changes)
	s.commitAndPrint(d, err)
	for _, err := range errs {
		if err != nil {
			s.printf("error %s", codeName(err))
		}
	}
}

func (s *script) partitionIDs(a args) (partitions []PartitionID) {
	for _, word := range a.words {
		if strings.Contains(word, "-") {
			topic, index := splitPartition(word)
			partitions = append(partitions, PartitionID{s.Image.Topic(topic).ID, index})
		}
	}
	return partitions
}

// compareLogs answers every LogComparison, and runs the election. A broker's answer is an argument of the
// form broker=(last epoch,end), or its id in lost=(...), unreadable=(...) or missing=(...). Further numbers
// after the end are pairs of an epoch and its first offset.
func (s *script) compareLogs(a args) {
	var ends []LogEnd
	for _, c := range s.LogComparisons() {
		s.printf("ask=%v down=%v", c.Ask, c.Down)
		for _, id := range c.Ask {
			end := LogEnd{
				TopicID: c.TopicID, Partition: c.Partition, From: s.sender(a, id),
				LeaderEpoch: a.number("leader-epoch", c.LeaderEpoch),
			}
			switch log := a.ids(fmt.Sprint(id)); {
			case slices.Contains(a.ids("lost"), id):
				end.State, end.Damaged = LogLost, a.has("damaged")
			case slices.Contains(a.ids("unreadable"), id):
				end.State, end.Stalled = LogUnreadable, a.has("stalled")
			case slices.Contains(a.ids("missing"), id):
				end.State = LogMissing
			case len(log) == 0:
				continue
			}
			if log := a.ids(fmt.Sprint(id)); len(log) > 0 {
				end.LastEpoch, end.End = log[0], int64(log[1])
				for pair := range slices.Chunk(log[2:], 2) {
					end.Epochs = append(end.Epochs, EpochStart{Epoch: pair[0], Offset: int64(pair[1])})
				}
			}
			ends = append(ends, end)
		}
	}
	if partitions, brokers := s.AwaitedBrokers(ends); a.has("awaited") {
		s.printf("%d partitions wait for %v", partitions, brokers)
	}
	s.LogEnds = ends
	s.commitAndPrint(s.ElectFromLogEnds(ends), nil)
}

func (s *script) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func codeName(err error) string { return kerr.TypedErrorForCode(refusal.Code(err)).Message }

// commitAndPrint commits a decision and prints it.
func (s *script) commitAndPrint(d Decision, err error) {
	if refusal.Message(err) != nil {
		s.printf("error %s: %v", codeName(err), err)
	} else if err != nil {
		s.printf("error %v", err)
	}
	before := s.Image
	s.commit(d)
	for _, record := range d.Records {
		switch r := record.(type) {
		case *metadata.PutBroker:
			s.printf("broker %d %s", r.Broker.ID, describeBroker(r.Broker))
		case *metadata.CreateTopic:
			s.printf("create %s%s", r.Name, describeTopic(r.Settings, r.Grows))
		case *metadata.UpdateTopic:
			s.printf("update %s%s", s.Image.TopicByID(r.ID).Name, describeTopic(r.Settings, r.Grows))
		case *metadata.DeleteTopic:
			s.printf("delete %s", before.TopicByID(r.ID).Name)
		case *metadata.SetBrokerSettings:
			s.printf("settings of %d%s", r.ID, describeSettings(r.Settings))
		case *metadata.SetGroupSettings:
			s.printf("settings of group %s%s", r.Group, describeSettings(r.Settings))
		case *metadata.PutPartition:
			s.printf("%s-%d %s", s.Image.TopicByID(r.TopicID).Name, r.Index, describePartition(&r.Partition))
			if r.Partition.Epoch > 0 {
				s.printf("  %s", describeChange(d.Changes[0]))
				d.Changes = d.Changes[1:]
			}
		default:
			s.printf("%s %s", strings.TrimPrefix(fmt.Sprintf("%T", r), "*metadata."), fmt.Sprintf("%+v", r)[1:])
		}
	}
	for _, h := range d.Handovers {
		s.printf("ask %d to hand %s-%d over to %v", h.Leader, s.Image.StoredTopic(h.TopicID).Name, h.Partition, h.Candidates)
		if !s.slowLeaders {
			s.commitAndPrint(s.handOver(h), nil)
		}
	}
	if confirmed := s.confirmSync(); !s.slowLeaders && len(confirmed.Records) > 0 {
		s.commitAndPrint(confirmed, nil)
	}
}

func describeChange(change Change) string {
	if change.Unclean {
		return change.Reason + " (data may be lost)"
	}
	return change.Reason
}

func describeBroker(b metadata.Broker) string {
	switch {
	case b.Epoch == 0:
		return "registered"
	case b.Fenced:
		return "fenced"
	case b.ShuttingDown:
		return "shutting down"
	}
	return "unfenced"
}

func describeSettings(settings map[string]string) (text string) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		text += fmt.Sprintf(" %s=%s", name, settings[name])
	}
	return text
}

func describeTopic(settings map[string]string, grows bool) string {
	if grows {
		return describeSettings(settings) + " grows"
	}
	return describeSettings(settings)
}

func describePartition(p *metadata.Partition) string {
	text := fmt.Sprintf("leader=%d/%d epoch=%d replicas=%v isr=%v min=%d",
		p.Leader, p.LeaderEpoch, p.Epoch, p.Replicas, p.ISR, p.MinISR)
	names := []string{"elr", "last-known", "adding", "removing", "offline"}
	for i, list := range [][]int32{p.ELR, p.LastKnownELR, p.Adding, p.Removing, p.Offline} {
		if len(list) > 0 {
			text += fmt.Sprintf(" %s=%v", names[i], list)
		}
	}
	if p.FinalEnd != nil && p.FinalEnd.Offset > 0 {
		text += fmt.Sprintf(" final-end=%v", *p.FinalEnd)
	}
	if p.Recovering {
		text += " recovering"
	}
	if p.SyncRequested {
		text += " sync-requested"
	}
	return text
}
