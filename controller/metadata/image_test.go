package metadata

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

func topicID(n int) (id protocol.TopicID) {
	binary.BigEndian.PutUint64(id[8:], uint64(n))
	return id
}

func apply(t testing.TB, m *Image, records ...Record) *Image {
	t.Helper()
	next, err := m.Apply(m.Index()+1, records)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func partitionRecord(id protocol.TopicID, index, epoch int32) *PutPartition {
	return &PutPartition{TopicID: id, Index: index, Partition: Partition{
		Leader: 1, Epoch: epoch, Replicas: []int32{1, 2}, ISR: []int32{1}, MinISR: 1,
	}}
}

// filled returns a cluster with broker 1 and topics t1, t2, ...
func filled(t testing.TB, topics int, partitions int32) *Image {
	records := []Record{&CreateCluster{ClusterID: "c", Level: 1}, &PutBroker{Broker: Broker{ID: 1}}}
	for n := 1; n <= topics; n++ {
		records = append(records, &CreateTopic{Name: fmt.Sprint("t", n), ID: topicID(n)})
		for i := range partitions {
			records = append(records, partitionRecord(topicID(n), i, 0))
		}
	}
	return apply(t, Empty(), records...)
}

// A model is the plain, slow way to hold the topics: for each name, its id, setting
// and partition epochs.
type model map[string]modelTopic

type modelTopic struct {
	id      protocol.TopicID
	setting string
	epochs  []int32
}

func modelOf(m *Image) model {
	got := model{}
	for t := range m.Topics() {
		mt := modelTopic{id: t.ID, setting: t.Settings["k"]}
		for _, p := range t.Partitions() {
			mt.epochs = append(mt.epochs, p.Epoch)
		}
		got[t.Name] = mt
	}
	return got
}

// step makes one random change to the model and returns its records.
func (m model) step(random *rand.Rand) (records []Record) {
	name := fmt.Sprint("t.", random.IntN(40))
	t, exists := m[name]
	t.epochs = slices.Clone(t.epochs)
	switch choice := random.IntN(8); {
	case !exists:
		t.id = topicID(random.Int())
		records = append(records, &CreateTopic{Name: name, ID: t.id})
		fallthrough
	case choice == 0:
		for range 1 + random.IntN(2)*random.IntN(pageSize) {
			records = append(records, partitionRecord(t.id, int32(len(t.epochs)), 0))
			t.epochs = append(t.epochs, 0)
		}
	case choice <= 2:
		delete(m, name)
		return []Record{&DeleteTopic{ID: t.id}}
	case choice == 3:
		t.setting = fmt.Sprint(random.IntN(3))
		records = append(records, &UpdateTopic{ID: t.id, Settings: map[string]string{"k": t.setting}})
	default:
		i := random.IntN(len(t.epochs))
		t.epochs[i]++
		records = append(records, partitionRecord(t.id, int32(i), t.epochs[i]))
	}
	m[name] = t
	return records
}

func (m model) diff(after model) (lines []string) {
	for name, was := range m {
		if after[name].id != was.id {
			lines = append(lines, "deleted "+name)
		}
	}
	for name, is := range after {
		was := m[name]
		if was.id != is.id {
			was = modelTopic{setting: "new"}
		}
		var changed []int32
		for i, epoch := range is.epochs {
			if i >= len(was.epochs) || was.epochs[i] != epoch {
				changed = append(changed, int32(i))
			}
		}
		if changed != nil || was.setting != is.setting {
			lines = append(lines, fmt.Sprint(name, changed, was.setting != is.setting))
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(delta Delta) (lines []string) {
	for _, t := range delta.Deleted {
		lines = append(lines, "deleted "+t.Name)
	}
	for _, c := range delta.Changed {
		lines = append(lines, fmt.Sprint(c.Topic.Name, c.Partitions, c.Settings))
	}
	slices.Sort(lines)
	return lines
}

func checkLookups(t *testing.T, m *Image, want model) {
	t.Helper()
	var names []string
	partitions := 0
	for topic := range m.Topics() {
		names = append(names, topic.Name)
		partitions += int(topic.PartitionCount())
		if m.Topic(topic.Name) != topic || m.TopicByID(topic.ID) != topic {
			t.Fatalf("the lookups of %s disagree", topic.Name)
		}
	}
	if !slices.IsSorted(names) || m.TopicCount() != len(want) || m.PartitionCount() != partitions {
		t.Fatalf("%d topics and %d partitions in %v", m.TopicCount(), m.PartitionCount(), names)
	}
	for n := range 40 {
		_, exists := want[fmt.Sprint("t.", n)]
		if collides := m.Collision(fmt.Sprint("t_", n)) != ""; collides != exists {
			t.Fatalf("t_%d collides: %v, want %v", n, collides, exists)
		}
	}
}

func TestRandomHistoriesMatchAModel(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			images, models := []*Image{filled(t, 0, 0)}, []model{{}}
			restored := images[0] // now and then replaced by its own snapshot
			for n := range 120 {
				next := maps.Clone(models[n])
				var records []Record
				for range random.IntN(8) {
					records = append(records, next.step(random)...)
				}
				decoded, err := Decode(encode(t, format.MaxLevel, records...))
				if err != nil {
					t.Fatal(err)
				}
				images, models = append(images, apply(t, images[n], records...)), append(models, next)
				restored = apply(t, restored, decoded...)
				if n%20 == 0 {
					restored, err = Restore(restored.Snapshot())
					if err != nil {
						t.Fatal(err)
					}
				}
				for _, from := range []int{n, random.IntN(n + 1)} {
					for _, to := range []*Image{images[n+1], restored} {
						got, want := describe(Diff(images[from], to)), models[from].diff(next)
						if !slices.Equal(got, want) {
							t.Fatalf("from %d to %d:\n got %v\nwant %v", from, n+1, got, want)
						}
					}
				}
			}
			if !bytes.Equal(restored.Snapshot(), images[len(images)-1].Snapshot()) {
				t.Error("a snapshot plus its tail differs from a full replay")
			}
			for n, image := range images { // afterwards, so that a change to an old image shows
				if got := modelOf(image); !reflect.DeepEqual(got, models[n]) {
					t.Fatalf("image %d:\n got %v\nwant %v", n, got, models[n])
				}
				checkLookups(t, image, models[n])
			}
		})
	}
}

func TestBrokersAndSettings(t *testing.T) {
	first := filled(t, 0, 0)
	second := apply(t, first, &PutBroker{Broker: Broker{ID: 7}}, &PutBroker{Broker: Broker{ID: 0}})
	var got []string
	for _, b := range second.Brokers() {
		got = append(got, fmt.Sprint(b.ID, "@", b.Epoch))
	}
	if want := []string{"0@2", "1@1", "7@2"}; !slices.Equal(got, want) {
		t.Errorf("brokers with epochs: %v, want %v", got, want)
	}
	if d := Diff(first, second); !d.Brokers || d.Settings || first.Broker(7) != nil {
		t.Errorf("after registering: %+v, and before it %v", d, first.Broker(7))
	}
	third := apply(t, second, &SetBrokerSettings{ID: AllBrokers, Settings: map[string]string{"k": "v"}})
	if d := Diff(second, third); d.Brokers || !d.Settings {
		t.Errorf("after a setting: %+v", d)
	}
	if third.ClusterSettings()["k"] != "v" || third.BrokerSettings(1) != nil || second.ClusterSettings() != nil {
		t.Error("the cluster's setting is missing or has leaked")
	}
	undone := apply(t, third, &SetBrokerSettings{ID: AllBrokers}, &RemoveBroker{ID: 0}, &RemoveBroker{ID: 7})
	if d := Diff(first, undone); d.Brokers || d.Settings {
		t.Errorf("after undoing both: %+v", d)
	}
}

func TestApplyRefusesRecordsThatDoNotFollow(t *testing.T) {
	m := apply(t, filled(t, 1, 2), &ReserveProducerIDs{Next: 1000}, &SetLevel{Level: 2},
		&CreateTopic{Name: "a.b", ID: topicID(2)}, &PutBroker{Broker: Broker{ID: 2}})
	before := m.Snapshot()
	for _, c := range []struct {
		record Record
		want   string
	}{
		{&CreateCluster{ClusterID: "other", Level: 1}, "already founded"},
		{&SetLevel{Level: 1}, "cannot fall"},
		{&PutBroker{Broker: Broker{ID: 2, Epoch: 1}}, "cannot fall"},
		{&CreateTopic{Name: "t1", ID: topicID(9)}, "is taken"},
		{&CreateTopic{Name: "a_b", ID: topicID(9)}, "is taken"},
		{&CreateTopic{Name: "new", ID: topicID(1)}, "is taken"},
		{&CreateTopic{Name: "../up", ID: topicID(9)}, "not a topic name"},
		{&UpdateTopic{ID: topicID(9)}, "no topic"},
		{&DeleteTopic{ID: topicID(9)}, "no topic"},
		{&PutPartition{TopicID: topicID(1), Index: 2}, "no replicas"},
		{partitionRecord(topicID(1), 3, 0), "cannot be the next"},
		{partitionRecord(topicID(1), -1, 0), "cannot be the next"},
		{partitionRecord(topicID(1), 0, 0), "does not follow"},
		{&ReserveProducerIDs{Next: 1000}, "given out already"},
	} {
		_, err := m.Apply(9, []Record{partitionRecord(topicID(1), 1, 1), c.record})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: %v, want %q", c.record, err, c.want)
		}
	}
	if !bytes.Equal(before, m.Snapshot()) {
		t.Error("half of a refused entry was applied")
	}
	if _, err := m.Apply(m.Index()-1, nil); err == nil {
		t.Error("the index went backwards")
	}
}

func TestARecordAboveTheClusterLevelIsRefused(t *testing.T) {
	_, err := Empty().Apply(1, []Record{&PutBroker{}})
	if err == nil || !strings.Contains(err.Error(), "before the cluster is founded") {
		t.Errorf("got %v", err)
	}
}

func TestLookupsDoNotAllocate(t *testing.T) {
	m := filled(t, 100, 2)
	allocations := testing.AllocsPerRun(10, func() {
		if m.Topic("t50").Partition(1) != m.TopicByID(topicID(50)).Partition(1) ||
			m.Broker(1) == nil || m.Topic("none").Partition(0) != nil {
			t.Error("a lookup went wrong")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestAChangeSharesAllElse(t *testing.T) {
	before := filled(t, 2000, 1)
	after := apply(t, before, partitionRecord(topicID(7), 0, 1), &DeleteTopic{ID: topicID(8)},
		&CreateTopic{Name: "new", ID: topicID(0)})
	visited := 0
	before.byID.compare(new(owner), after.byID, func(_, _ *Topic) { visited++ })
	if visited < 3 || visited > 100 {
		t.Errorf("three changes to 2000 topics: Diff visits %d", visited)
	}

	before = filled(t, 1, 10*pageSize)
	after = apply(t, before, partitionRecord(topicID(1), pageSize, 1))
	for n, pg := range after.Topic("t1").pages {
		if shared := pg == before.Topic("t1").pages[n]; shared != (n != 1) {
			t.Errorf("page %d is shared: %v", n, shared)
		}
	}
}

func BenchmarkLargeImage(b *testing.B) {
	for _, size := range [][2]int{{50_000, 1}, {1, 50_000}} {
		m := filled(b, size[0], int32(size[1]))
		name := fmt.Sprintf("%d topics of %d/", size[0], size[1])
		b.Run(name+"apply and diff", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Diff(m, apply(b, m, partitionRecord(topicID(1), 0, 1)))
			}
		})
		b.Run(name+"lookup", func(b *testing.B) {
			for b.Loop() {
				m.Topic("t1").Partition(0)
			}
		})
	}
}
