package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/internal/wait"
)

// logEnds gathers the brokers' answers for the elections that compare logs. It is safe for
// concurrent use.
//
// A log that is unreadable may only be still opening. Its broker is therefore asked again, soon at
// first and then ever more slowly, and its last answer stands meanwhile.
type logEnds struct {
	retry *time.Timer // fires when repeatQuestions is due

	mu         sync.Mutex // guards the fields below
	recoveries []state.Recovery
	askedAt    uint64 // the index of the image that shows the recoveries
	answers    map[logEndKey]state.LogEnd
	fresh      bool // the answers may decide more than when they were last taken
	repeated   map[logEndKey]bool
	pause      wait.Backoff
}

type logEndKey struct {
	question
	from state.Member
}

func questionOf(r state.Recovery) question { return question{r.TopicID, r.Partition, r.LeaderEpoch} }

func newLogEnds() *logEnds {
	l := &logEnds{
		retry: time.NewTimer(time.Hour), repeated: map[logEndKey]bool{},
		pause: wait.Backoff{First: 20 * time.Millisecond, Max: time.Second},
	}
	l.retry.Stop()
	return l
}

// reset adopts the recoveries of v, and keeps the answers that they can still use.
func (l *logEnds) reset(v state.View) {
	recoveries := v.Recoveries()
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := map[logEndKey]state.LogEnd{}
	for _, r := range recoveries {
		for _, id := range r.Ask {
			key := logEndKey{questionOf(r), memberOf(v.Image.Broker(id))}
			if end, ok := l.answers[key]; ok {
				kept[key] = end
			}
		}
	}
	l.recoveries, l.askedAt, l.answers, l.fresh = recoveries, v.Image.Index(), kept, true
}

func (l *logEnds) asking() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.recoveries) > 0
}

// questionsFor returns what a broker has yet to answer, and the index on which it must act first.
func (l *logEnds) questionsFor(m state.Member) (questions []question, index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.recoveries {
		key := logEndKey{questionOf(r), m}
		_, answered := l.answers[key]
		if (!answered || l.repeated[key]) && slices.Contains(r.Ask, m.ID) {
			questions = append(questions, key.question)
		}
	}
	return questions, l.askedAt
}

func (l *logEnds) record(from state.Member, ends []state.LogEnd) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.recoveries) == 0 {
		return
	}
	unreadable := false
	for _, end := range ends {
		end.From = from
		key := logEndKey{question{end.TopicID, end.Partition, end.LeaderEpoch}, from}
		if end.State == state.LogUnreadable {
			unreadable = true
			if l.answers[key].State != state.LogUnreadable {
				l.pause.Reset()
			}
		}
		l.answers[key], l.fresh = end, true
		delete(l.repeated, key)
	}
	if unreadable {
		l.retry.Reset(l.pause.Next())
	}
}

func (l *logEnds) repeatQuestions() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.repeated)
	for key, end := range l.answers {
		if end.State == state.LogUnreadable {
			l.repeated[key] = true
		}
	}
}

func (l *logEnds) all() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.answers))
}

// take returns all the answers, or none if they can decide no more than when they were last taken.
func (l *logEnds) take() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fresh {
		return nil
	}
	l.fresh = false
	return slices.Collect(maps.Values(l.answers))
}

// review returns all the answers, and has them taken again, in case an election from them failed
// to commit.
func (l *logEnds) review() []state.LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fresh = true
	return slices.Collect(maps.Values(l.answers))
}
