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
	// maxCompiledSize bounds the size of a compiled expression, and so the time that it takes to match
	// one topic name. It is enough for a plain list of names of the longest length allowed, 32,767
	// bytes.
	maxCompiledSize = 50_000
	// maxWideClasses bounds the Unicode classes and non-ASCII ranges in an expression. Each is a few
	// bytes of text, but can take kilobytes of memory or milliseconds to parse.
	maxWideClasses = 16
	// maxCachedMatches bounds the size of a matchCache. An entry counts as its number of topic names
	// plus entryCost.
	maxCachedMatches, entryCost = 1 << 20, 2048
)

// wideClass finds a Unicode class, and the end of a range that may reach far beyond ASCII.
var wideClass = regexp.MustCompile(`\\[pP]|-\\x\{|-[^[:ascii:]]`)

// A matchCache holds the topics that match each regular expression, for the newest version of the
// metadata only. After a metadata change every member of a group needs the same match, and the cache
// saves repeating it.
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
	c.topics[regex] = topics
	c.size += cost
}

// match finds the topics that match a member's regular expression, and splits them by whether the
// client may describe them. It runs on the request's goroutine and not on the shard's, so an expensive
// expression delays only its own connection.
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

// compileSubscription is compileWhole, but fails with INVALID_REGULAR_EXPRESSION.
func compileSubscription(regex string) (matches func(name string) bool, err error) {
	matches, err = compileWhole(regex)
	if err != nil {
		return nil, refusal.New(kerr.InvalidRegularExpression,
			"SubscribedTopicRegex `%.200s` is not a valid regular expression: %s.", regex, err.Error())
	}
	return matches, nil
}

// compileWhole returns a function that reports whether regex matches a whole name. Kafka uses RE2
// syntax, as Go does.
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
	if compiledSize(parsed) > maxCompiledSize {
		return nil, errors.New("its repetitions make it too large")
	}
	// The expression has parsed by itself, so its parentheses are balanced and it cannot break out of
	// the group below. But a \Q without a closing \E would quote the final `)\z`, so the second attempt
	// adds the \E. Compiling parsed.String() would avoid this, but takes milliseconds for each negated
	// class.
	compiled, err := regexp.Compile(`\A(?:` + regex + `)\z`)
	if err != nil {
		compiled, err = regexp.Compile(`\A(?:` + regex + `\E)\z`)
	}
	if err != nil {
		return nil, err
	}
	return compiled.MatchString, nil
}

// compiledSize estimates the number of instructions in re once it is compiled, without spending the
// memory to compile it.
func compiledSize(re *syntax.Regexp) int {
	total := 1
	if re.Op == syntax.OpLiteral {
		total = len(re.Rune)
	}
	for _, sub := range re.Sub {
		total += compiledSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		total *= max(re.Min, re.Max, 1)
	}
	return total
}
