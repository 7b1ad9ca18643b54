package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
)

// containmentTime is how long a healthy cluster may take to work around one bad directory.
const containmentTime = 20 * time.Second

// injectAlone makes one directory of a healthy cluster hang or fail, and checks that only the replicas in
// that directory are affected. It runs before the storm, because among overlapping faults no check could
// tell which one caused an outage.
func (s *storm) injectAlone(f Fault) {
	s.await("recovery", s.whyNotRecovered)
	rf, ok := s.resolveFault(f)
	if !ok || s.world.ctx.Err() != nil {
		return
	}
	s.noteDisruption(2 * s.plan.lagTime())
	end := rf.machine.startDiskFault(f)
	// By this time the broker has noticed the fault and has reacted to it.
	noticed := time.Now().Add(2*s.plan.lagTime() + 500*time.Millisecond)
	s.awaitWithin(containmentTime, "not-contained", func() string { return s.whyNotContained(rf, noticed) })
	s.count(badDirsContained)
	rf.machine.logger.Warn("FAULT ENDS", "what", f)
	end()
	s.await("recovery", s.whyNotRecovered)
}

// whyNotContained names a partition that the bad directory affects more than it has to.
func (s *storm) whyNotContained(rf resolvedFault, since time.Time) string {
	image, id := s.monitor.image(), rf.machine.id
	// A node cannot work without its metadata directory, so a fault there may cost all of its replicas.
	wholeNode := rf.Dir == s.plan.MetadataDir
	if broker := image.Broker(id); broker != nil && !broker.Active() && !wholeNode {
		s.failf("not-contained: broker %d was fenced for its directory %s", id, rf.Dir)
	}
	for p := range partitions(image) {
		unaffected := len(p.Replicas)
		if slices.Contains(p.Replicas, id) {
			l := rf.machine.log(p)
			switch {
			case wholeNode || l == nil || l.Dir() == rf.Dir:
				unaffected--
			case !slices.Contains(p.ISR, id):
				return fmt.Sprintf("%s is in %s of broker %d, but not in sync: %+v", p.key(), l.Dir(), id, *p.Partition)
			}
		}
		// Transactions are exempt, because each waits for the markers of all the partitions that it wrote
		// to.
		transactional := p.topic.Name == journalTopic || p.topic.Name == config.TransactionsTopic
		if unaffected >= p.MinISR && !p.Reassigning() && !transactional && !s.work.servedSince(string(p.key()), since) {
			return fmt.Sprintf("%s takes no writes beside %s of broker %d: %+v", p.key(), rf.Dir, id, *p.Partition)
		}
	}
	return ""
}
