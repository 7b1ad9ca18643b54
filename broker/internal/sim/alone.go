package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
)

// containmentTime is how long a healthy cluster may take to work around one bad directory.
const containmentTime = 20 * time.Second

// strikeAlone makes one directory of a healthy cluster hang or fail, and demands that this cost
// only the replicas in it. In the storm nobody could tell which fault is to blame for an outage.
func (s *storm) strikeAlone(f Fault) {
	s.await("recovery", s.unrecovered)
	st, ok := s.aim(f)
	if !ok || s.world.ctx.Err() != nil {
		return
	}
	s.impair(2 * s.plan.lagTime())
	end := st.machine.degrade(f)
	// By then a broker has noticed, and has done whatever it does about it.
	noticed := time.Now().Add(2*s.plan.lagTime() + 500*time.Millisecond)
	s.awaitWithin(containmentTime, "not-contained", func() string { return s.uncontained(st, noticed) })
	s.count(dirsStruckAlone)
	st.machine.logger.Warn("FAULT ENDS", "what", f)
	end()
	s.await("recovery", s.unrecovered)
}

// uncontained names something that suffers from a bad directory without having to.
func (s *storm) uncontained(st strike, since time.Time) string {
	image, id := s.monitor.image(), st.machine.id
	// A node cannot do without its metadata, so it loses all of its replicas with that.
	wholeNode := st.Dir == s.plan.MetadataDir
	if broker := image.Broker(id); broker != nil && !broker.Active() && !wholeNode {
		s.failf("not-contained: broker %d was fenced for its directory %s", id, st.Dir)
	}
	for p := range partitions(image) {
		spared := len(p.Replicas)
		if slices.Contains(p.Replicas, id) {
			l := st.machine.log(p)
			switch {
			case wholeNode || l == nil || l.Dir() == st.Dir:
				spared--
			case !slices.Contains(p.ISR, id):
				return fmt.Sprintf("%s is in %s of broker %d, but not in sync: %+v", p.key(), l.Dir(), id, *p.Partition)
			}
		}
		// A transaction has to wait for the marker of every partition that it wrote to.
		transactional := p.topic.Name == journalTopic || p.topic.Name == config.TransactionsTopic
		if spared >= p.MinISR && !p.Reassigning() && !transactional && !s.work.servedSince(string(p.key()), since) {
			return fmt.Sprintf("%s takes no writes beside %s of broker %d: %+v", p.key(), st.Dir, id, *p.Partition)
		}
	}
	return ""
}
