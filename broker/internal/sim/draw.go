package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol/record"
)

const stormTime = 12 * time.Second

// Draw returns the plan of a seed.
func Draw(seed uint64) Plan {
	d := &drawer{Plan: Plan{Seed: seed, Storm: stormTime}, random: stream(seed, "plan")}
	d.Cluster = drawCluster(d.random)
	if oneIn(d.random, 5) {
		d.drawAlone()
	}
	d.drawStorm()
	if !oneIn(d.random, 3) {
		d.drawBalancing()
	}
	if d.Level < format.MaxLevel && !oneIn(d.random, 4) {
		d.now = d.upTo(stormTime)
		d.add(Fault{Kind: raiseLevel})
	}
	d.drawDeletions()
	d.drawLastCopyDown()
	d.drawLastCopySetAside()
	d.drawDurability()
	d.Faults = slices.DeleteFunc(d.Faults, func(f Fault) bool { return f.At >= stormTime })
	slices.SortStableFunc(d.Faults, compareTimes)
	return d.Plan
}

func compareTimes(a, b Fault) int { return cmp.Compare(a.At, b.At) }

// A drawer draws a plan from a random stream.
type drawer struct {
	Plan
	random *rand.Rand
	now    time.Duration // the time of the faults that are being drawn
}

// add appends a fault to the plan. It takes f.At as relative to d.now.
func (d *drawer) add(f Fault) {
	f.At += d.now
	d.Faults = append(d.Faults, f)
}

// upTo picks one of the limits, and returns a random time up to it. The time is in whole milliseconds, so
// that saved plans are easy to read.
func (d *drawer) upTo(limits ...time.Duration) time.Duration {
	return upTo(d.random, pick(d.random, limits...)).Round(time.Millisecond)
}

// span draws how long a fault lasts. That ranges from less than any timeout to more than most.
func (d *drawer) span() time.Duration {
	return d.upTo(50*time.Millisecond, time.Second, 2*time.Second, 6*time.Second)
}

func (d *drawer) anyNode() target              { return nodeTarget(1 + d.random.Int32N(d.nodes())) }
func (d *drawer) anyBroker() target            { return nodeTarget(pick(d.random, d.brokerIDs()...)) }
func (d *drawer) anyPartition() topicPartition { return pick(d.random, d.allPartitions()...) }

// someBrokers returns n brokers in any order, or all if there are fewer.
func (d *drawer) someBrokers(n int) []int32 {
	ids := d.brokerIDs()
	d.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids[:min(len(ids), n)]
}

func (d *drawer) anyReplica() target { return pick(d.random, leader, firstFollower, lastFollower) }

// newFault draws the target and the duration of a fault. It favours leaders and the active controller.
func (d *drawer) newFault(k kind) Fault {
	f := Fault{Kind: k, Node: pick(d.random, d.anyNode(), d.anyNode(), leader, activeController), For: d.span()}
	if f.Node == leader {
		f.Partition = d.anyPartition()
	}
	return f
}

func (d *drawer) drawAlone() {
	f := Fault{Kind: hungDisk, Node: d.anyBroker(), Dir: pick(d.random, d.dirs()...)}
	if f.Dir != d.MetadataDir && oneIn(d.random, 3) {
		f.Kind, f.Rate, f.Restart = failingDisk, 1, pick(d.random, kill, sigterm)
	} else {
		f.Operations = pick(d.random, "", changes, reads)
	}
	d.Alone = &f
	d.Settings[lagTimeSetting] = "1000" // the fault lasts for a multiple of it
}

// drawStorm draws the main sequence of faults. It leaves some kinds out of each run, because a bug that
// needs two kinds to coincide is found sooner in a run that has little else.
func (d *drawer) drawStorm() {
	kills, powerCuts := func() { d.drawStop(kill) }, func() { d.drawStop(powerCut) }
	simple := func(k kind) func() { return func() { d.add(d.newFault(k)) } }
	kinds := []func(){kills, powerCuts}
	for _, draw := range []func(){
		kills, powerCuts, func() { d.drawStop(sigterm) }, d.drawWipe, simple(pause),
		func() { d.drawLink(block) }, func() { d.drawLink(delay) }, d.drawIsolation, d.drawReset,
		d.drawSlowDisk, d.drawHungDisk, d.drawFailingDisk, d.drawFullDisk, d.drawRot,
		d.drawLogMove, d.drawReassignment, d.drawReassignment, d.drawRecreation, d.drawVoters,
		func() { d.add(Fault{Kind: preferredElection}) },
	} {
		if oneIn(d.random, 2) {
			kinds = append(kinds, draw)
		}
	}
	if oneIn(d.random, 2) {
		kinds = kinds[min(2, len(kinds)-1):]
	}
	// A bit flips only while no replica has lost data, which is rare among many other faults. So some runs
	// have little but bit flips.
	if !d.Reckless && d.Brokers > 1 && oneIn(d.random, 5) {
		kinds = []func(){d.drawRot, d.drawRot, d.drawRot, pick(d.random, kinds...)}
	}
	gap := pick(d.random, time.Second, 2*time.Second, 3*time.Second)
	// Some gaps are short, because many bugs need a second fault while the first is still being handled.
	for d.now = 0; d.now < stormTime; d.now += d.upTo(gap, gap, 300*time.Millisecond, 20*time.Millisecond) {
		pick(d.random, kinds...)()
	}
}

// drawStop mostly stops one node, and now and then two or all of them.
func (d *drawer) drawStop(k kind) {
	switch d.random.IntN(8) {
	case 0:
		for _, i := range d.random.Perm(int(d.nodes())) {
			d.add(Fault{Kind: k, Node: nodeTarget(int32(i + 1)), For: d.span()})
		}
	case 1:
		d.add(d.newFault(k))
		d.add(d.newFault(k))
	default:
		f := d.newFault(k)
		// A crash at a random time seldom falls between two related disk operations, so aim some there.
		if k != sigterm && oneIn(d.random, 2) {
			f.InOperation = 1 + d.random.IntN(20)
		}
		d.add(f)
	}
}

func (d *drawer) drawWipe() {
	f := d.newFault(wipe)
	if len(d.LogDirs) > 1 && oneIn(d.random, 2) {
		f.Dir = pick(d.random, d.dirsWithoutMetadata()...)
	}
	d.add(f)
}

// drawLastCopyDown kills a follower. Once that has left the ISR, it crashes the other follower and wipes
// the leader's disk. These two start again first, so an election that does not wait for the first follower
// may discard the most complete log.
func (d *drawer) drawLastCopyDown() {
	if !d.Reckless || d.Brokers < 3 || oneIn(d.random, 3) {
		return
	}
	tp := topicPartition{ordersTopic, d.random.Int32N(2)}
	d.now = d.upTo(time.Second)
	d.add(Fault{Kind: kill, Node: firstFollower, Partition: tp, For: 6*time.Second + d.span()})
	d.now += 500*time.Millisecond + d.upTo(time.Second)
	d.add(Fault{Kind: pick(d.random, kill, powerCut, powerCut), Node: lastFollower, Partition: tp, For: d.upTo(time.Second)})
	d.wipeLogs(Fault{Node: leader, Partition: tp, For: d.upTo(time.Second)})
}

// drawLastCopySetAside stops a follower, and makes the leader's reads fail. Once a repair has set the old
// leader's log aside, the new leader loses data.
func (d *drawer) drawLastCopySetAside() {
	// Only a read that is verified can tell a bad file from a bad directory.
	if d.Reckless || d.Brokers < 3 || d.verifyAfter() > 0 || !oneIn(d.random, 4) {
		return
	}
	tp := topicPartition{ordersTopic, d.random.Int32N(2)}
	d.now = d.upTo(time.Second)
	d.add(Fault{Kind: sigterm, Node: lastFollower, Partition: tp, For: 2*time.Second + d.span()})
	d.now += 500*time.Millisecond + d.upTo(time.Second)
	d.add(Fault{
		Kind: failingDisk, Node: leader, Partition: tp, Operations: dataReads, For: time.Second + d.upTo(time.Second),
		Rate: pick(d.random, 0.3, 1), Restart: pick(d.random, kill, sigterm),
	})
	loss := Fault{Kind: powerCut, Node: leader, Partition: tp, For: d.upTo(time.Second), OnceSetAside: true}
	if oneIn(d.random, 2) {
		d.wipeLogs(loss)
	} else {
		d.add(loss)
	}
}

// wipeLogs wipes a node's log directories. It keeps the metadata directory if it can, so that there is
// still a quorum while another voter is down.
func (d *drawer) wipeLogs(f Fault) {
	f.Kind = wipe
	dirs := d.dirsWithoutMetadata()
	if len(dirs) == 0 {
		dirs = []string{""}
	}
	for _, f.Dir = range dirs {
		d.add(f)
	}
}

func (d *drawer) drawLink(k kind) {
	f := d.newFault(k)
	f.Peer = pick(d.random, d.anyNode(), d.anyNode(), d.anyNode(), clients)
	f.Direction = pick(d.random, "in", "out")
	if k == delay {
		f.By = d.upTo(50*time.Millisecond, time.Second)
	}
	d.add(f)
}

func (d *drawer) drawIsolation() {
	f := d.newFault(isolation)
	f.Direction = pick(d.random, "in", "out", "both", "both")
	d.add(f)
}

func (d *drawer) drawReset() {
	f := d.newFault(reset)
	f.For = 0
	d.add(f)
}

// newDiskFault draws a fault of one directory, or of all the directories of a node.
func (d *drawer) newDiskFault(k kind, affected ...operations) Fault {
	f := d.newFault(k)
	f.Dir = pick(d.random, append(d.dirs(), "")...)
	f.Operations = pick(d.random, affected...)
	return f
}

func (d *drawer) drawSlowDisk() {
	f := d.newDiskFault(slowDisk, "", changes, changes, reads)
	f.By = pick(d.random, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)
	d.add(f)
}

func (d *drawer) drawHungDisk() {
	f := d.newDiskFault(hungDisk, "", changes, reads, syncs)
	f.For = d.upTo(2*time.Second, 8*time.Second)
	d.add(f)
}

func (d *drawer) drawFailingDisk() {
	f := d.newDiskFault(failingDisk, "", "", writes, syncs, reads, names)
	f.Rate, f.Restart = pick(d.random, 0.01, 0.1, 1), pick(d.random, kill, sigterm)
	d.add(f)
}

func (d *drawer) drawFullDisk() {
	f := d.newFault(fullDisk)
	f.Leave = pick[int64](d.random, 0, 2000, 1<<20)
	d.add(f)
}

// drawRot draws a bit flip. It often adds a second loss, which comes before the damage is found or during
// its repair.
func (d *drawer) drawRot() {
	if oneIn(d.random, 6) {
		d.add(Fault{
			Kind: rotEverywhere, Partition: topicPartition{ordersTopic, d.random.Int32N(2)},
			Batch: float64(d.random.IntN(100)) / 100, Byte: d.random.IntN(400),
		})
		return
	}
	tp := d.anyPartition()
	d.add(Fault{
		Kind: bitRot, Node: d.anyReplica(), Partition: tp, Batch: float64(d.random.IntN(100)) / 100,
		// Favour the fields outside the checksum. They are a small part of a batch, and damage to them is
		// the hardest to detect.
		Byte: d.random.IntN(pick(d.random, checksummedFrom, record.HeaderSize, 400)),
	})
	if oneIn(d.random, 3) {
		return
	}
	second := Fault{
		Kind: pick(d.random, wipe, powerCut), Node: pick(d.random, firstUndamaged, lastUndamaged),
		Partition: tp, For: d.span(),
	}
	if oneIn(d.random, 3) {
		second.At = d.upTo(2 * time.Second)
	} else {
		second.AfterFound = time.Millisecond + d.upTo(30*time.Millisecond, 300*time.Millisecond)
	}
	d.add(second)
	if second.AfterFound > 0 && oneIn(d.random, 2) {
		// With the remaining replica down too, the controller has to choose among all three.
		second.Kind, second.For = kill, d.span()
		second.Node = map[target]target{firstUndamaged: lastUndamaged, lastUndamaged: firstUndamaged}[second.Node]
		d.add(second)
	}
}

func (d *drawer) drawLogMove() {
	d.add(Fault{Kind: logMove, Node: d.anyReplica(), Partition: d.anyPartition(), Dir: pick(d.random, d.LogDirs...)})
}

// drawReassignment draws a reassignment, and sometimes cancels or replaces it while it runs. It may change
// the replication factor, but not to below two, which would weaken the durability guarantee.
func (d *drawer) drawReassignment() {
	replicas := func() []int32 { return d.someBrokers(pick(d.random, 2, 3, 3, 3)) }
	f := Fault{Kind: reassignment, Partition: d.anyPartition(), Replicas: replicas()}
	d.add(f)
	if oneIn(d.random, 3) {
		f.At, f.Replicas = d.upTo(50*time.Millisecond, time.Second), pick(d.random, nil, replicas())
		d.add(f)
	}
}

func (d *drawer) drawRecreation() {
	d.add(Fault{Kind: recreation, Factor: 1 + d.random.IntN(int(min(3, d.Brokers))), MinISR: pick(d.random, 1, 2, 2, 3)})
}

func (d *drawer) drawVoters() {
	if d.Controllers > d.Voters && oneIn(d.random, 2) {
		d.add(Fault{Kind: addVoter})
		return
	}
	d.add(Fault{Kind: removeVoter, Node: pick(d.random, nodeTarget(1+d.random.Int32N(d.Controllers)), activeController)})
	if !oneIn(d.random, 4) {
		d.add(Fault{Kind: addVoter, At: d.span()})
	}
}

// drawBalancing adds an operator who drains brokers and changes replication factors. Like a reassignment,
// that leaves at least two replicas.
func (d *drawer) drawBalancing() {
	for d.now = d.upTo(2 * time.Second); d.now < stormTime; d.now += d.upTo(2 * time.Second) {
		d.add(pick(d.random,
			Fault{Kind: drain, Node: d.anyBroker()},
			Fault{Kind: drain, Node: d.anyBroker()},
			Fault{Kind: undrain},
			Fault{Kind: setFactor, Partition: d.anyPartition(), Factor: pick(d.random, 2, 3, 3, 4)},
			Fault{Kind: unpin, Partition: d.anyPartition()},
			Fault{Kind: balanceStep}))
	}
}
