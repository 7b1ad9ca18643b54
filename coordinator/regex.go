package coordinator

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/consumer"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	// maxRegexSteps bounds a compiled expression, and with it the time that a topic name takes. A
	// list of names as long as a record's key can hold fits.
	maxRegexSteps = 50_000
	// maxWideClasses bounds what takes kilobytes or milliseconds to parse from a few bytes.
	maxWideClasses = 16
	// maxCachedMatches bounds the topic names in a matchCache, each entry counting as entryCost more.
	maxCachedMatches, entryCost = 1 << 20, 2048
)

// wideClass finds a Unicode class, and the end of a range that may reach far beyond ASCII.
var wideClass = regexp.MustCompile(`\\[pP]|-\\x\{|-[^[:ascii:]]`)

// A matchCache has the topics that match each regular expression, for the newest version of the
// metadata. All the members of a group ask for the same one after each change.
type matchCache struct {
	mu      sync.Mutex
	version uint64
	topics  map[string][]string
	size    int
}

func (c *matchCache) get(regex string, version uint64) ([]string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	topics, ok := c.topics[regex]
	return topics, ok && version == c.version
}

func (c *matchCache) put(regex string, version uint64, topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if version < c.version {
		return
	}
	cost := entryCost + len(topics)
	if c.topics == nil || version > c.version || c.size+cost > maxCachedMatches {
		c.version, c.topics, c.size = version, map[string][]string{}, 0
	}
	c.topics[regex], c.size = topics, c.size+cost
}

// match tries a subscription on every topic. It runs on the caller's goroutine, so a costly one
// holds up only its own connection.
func (c *Coordinator) match(regex string, client Client) (*consumer.Match, error) {
	match := &consumer.Match{Regex: regex, Version: c.topics.Version()}
	topics, cached := c.matches.get(regex, match.Version)
	if !cached {
		matches, err := compileSubscription(regex)
		if err != nil {
			return nil, err
		}
		topics = nil
		for name := range c.topics.Names() {
			if matches(name) {
				topics = append(topics, name)
			}
		}
		c.matches.put(regex, match.Version, topics)
	}
	match.Visible = slices.DeleteFunc(slices.Clone(topics), func(name string) bool {
		denied := client.MayDescribe != nil && !client.MayDescribe(name)
		if denied {
			match.Denied = append(match.Denied, name)
		}
		return denied
	})
	return match, nil
}

// compileSubscription is compileWhole with a refusal for a group's member.
func compileSubscription(regex string) (matches func(name string) bool, err error) {
	matches, err = compileWhole(regex)
	if err != nil {
		return nil, refusal.New(kerr.InvalidRegularExpression,
			"SubscribedTopicRegex `%.200s` is not a valid regular expression: %s.", regex, err.Error())
	}
	return matches, nil
}

// compileWhole returns a test for the whole of a name. Kafka's syntax is RE2, like Go's.
func compileWhole(regex string) (matches func(name string) bool, err error) {
	if !storable(regex) {
		return nil, errors.New("it is longer than 32767 bytes")
	}
	if len(wideClass.FindAllStringIndex(regex, maxWideClasses+1)) > maxWideClasses {
		return nil, fmt.Errorf("it has more than %d Unicode classes and ranges", maxWideClasses)
	}
	parsed, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if steps(parsed) > maxRegexSteps {
		return nil, errors.New("its repetitions make it too large")
	}
	// Its parentheses are balanced, so only an open quotation can swallow the anchor. Printing the
	// parsed form would close that, but takes milliseconds for each negated class.
	compiled, err := regexp.Compile(`\A(?:` + regex + `)\z`)
	if err != nil {
		compiled, err = regexp.Compile(`\A(?:` + regex + `\E)\z`)
	}
	if err != nil {
		return nil, err
	}
	return compiled.MatchString, nil
}

// steps estimates the size of re once compiled, without the memory that compiling would take.
func steps(re *syntax.Regexp) int {
	total := 1
	if re.Op == syntax.OpLiteral {
		total = len(re.Rune)
	}
	for _, sub := range re.Sub {
		total += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		total *= max(re.Min, re.Max, 1)
	}
	return total
}
