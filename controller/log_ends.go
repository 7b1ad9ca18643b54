package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A logEndCollector holds the [state.LogComparison] elections that are under way, and the log ends that
// brokers have sent for them. Queries go out in heartbeat replies, and answers come back in heartbeats.
// It is safe for concurrent use.
//
// A log that is reported as unreadable may merely be still opening. Its broker is therefore asked again,
// after 20 ms at first and after 1 s at most. Its last answer counts meanwhile.
type logEndCollector struct {
	retry *time.Timer // fires when it is time to call repeatUnreadable

	mu          sync.Mutex // guards the fields below
	comparisons []state.LogComparison
	askedAt     uint64 // the index of the image in which the comparisons were found
	answers     map[logEndKey]state.LogEnd
	changed     bool               // the answers or the comparisons have changed since takeIfChanged
	askAgain    map[logEndKey]bool // the queries to send again although they have an answer
	pause       wait.Backoff
}

type logEndKey struct {
	logEndQuery
	from state.BrokerProcess
}

func queryOf(c state.LogComparison) logEndQuery {
	return logEndQuery{c.TopicID, c.Partition, c.LeaderEpoch}
}

func newLogEndCollector() *logEndCollector {
	l := &logEndCollector{
		retry: time.NewTimer(time.Hour), askAgain: map[logEndKey]bool{},
		pause: wait.Backoff{First: 20 * time.Millisecond, Max: time.Second},
	}
	l.retry.Stop()
	return l
}

// reset replaces the comparisons with those of v. It keeps an answer only if it is for the same leader
// epoch and from the broker's current process.
func (l *logEndCollector) reset(v state.View) {
	comparisons := v.LogComparisons()
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := map[logEndKey]state.LogEnd{}
	for _, c := range comparisons {
		for _, id := range c.Ask {
			key := logEndKey{queryOf(c), processOf(v.Image.Broker(id))}
			if end, ok := l.answers[key]; ok {
				kept[key] = end
			}
		}
	}
	l.comparisons = comparisons
	l.askedAt = v.Image.Index()
	l.answers = kept
	l.changed = true
}

func (l *logEndCollector) hasComparisons() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.comparisons) > 0
}

// queriesFor returns the queries that a broker has yet to answer, and the index of the image that it must
// apply first.
func (l *logEndCollector) queriesFor(m state.BrokerProcess) (queries []logEndQuery, index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.comparisons {
		key := logEndKey{queryOf(c), m}
		_, answered := l.answers[key]
		if (!answered || l.askAgain[key]) && slices.Contains(c.Ask, m.ID) {
			queries = append(queries, key.logEndQuery)
		}
	}
	return queries, l.askedAt
}

func (l *logEndCollector) record(from state.BrokerProcess, ends []state.LogEnd) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.comparisons) == 0 {
		return
	}
	unreadable := false
	for _, end := range ends {
		end.From = from
		key := logEndKey{logEndQuery{end.TopicID, end.Partition, end.LeaderEpoch}, from}
		if end.State == state.LogUnreadable {
			unreadable = true
			if l.answers[key].State != state.LogUnreadable {
				l.pause.Reset()
			}
		}
		l.answers[key] = end
		l.changed = true
		delete(l.askAgain, key)
	}
	if unreadable {
		l.retry.Reset(l.pause.Next())
	}
}

// repeatUnreadable has every log that was reported as unreadable asked for again.
func (l *logEndCollector) repeatUnreadable() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.askAgain)
	for key, end := range l.answers {
		if end.State == state.LogUnreadable {
			l.askAgain[key] = true
		}
	}
}

func (l *logEndCollector) all() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.answers))
}

// takeIfChanged returns all the answers, or nil if nothing has changed since the last call.
func (l *logEndCollector) takeIfChanged() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.changed {
		return nil
	}
	l.changed = false
	return slices.Collect(maps.Values(l.answers))
}

// allAndMarkChanged returns all the answers, and makes the next takeIfChanged return them too. That
// retries an election whose commit failed.
func (l *logEndCollector) allAndMarkChanged() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = true
	return slices.Collect(maps.Values(l.answers))
}
