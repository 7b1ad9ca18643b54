package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A setting is one row of the table.
type setting struct {
	name  string // for a broker; "" if only topics have it
	topic string // for a topic; "" if only brokers have it
	kind  kmsg.ConfigType
	def   value // "" if there is none
	valid rule
	doc   string

	// defDoc describes a default that follows from other settings or from the cluster.
	defDoc string
	// byCluster leaves the field 0 until the user gives a value, so that the controller chooses.
	byCluster bool
	// dynamic lets the broker setting be altered while the broker runs.
	dynamic bool
	// hidden keeps the setting out of descriptions unless it is set.
	hidden bool
	// perListener lets the name follow listener.name.NAME., for that listener alone.
	perListener bool

	// standsFor makes this row a weaker name for another, in units of scale if that is not 0.
	standsFor string
	scale     int64

	// A row takes effect through one of these three, or else is accepted and does nothing.
	set      func(*Config, value)
	setTopic func(*Topic, value)
	topology bool // read by placeInCluster
}

// family is the strongest of the names that the broker setting has.
func (s *setting) family() string { return cmp.Or(s.standsFor, s.name) }

func (s *setting) effective() bool {
	return s.set != nil || s.setTopic != nil || s.topology || s.standsFor != ""
}

// isSecret reports whether the value is never to be shown. A URL may hold a password.
func (s *setting) isSecret() bool { return s.kind == password || s.name == jwksName }

// blankIsUnset reports whether "name=" in a file just leaves the setting out. For a number, a
// choice or the place of the data it is more likely a variable that a template failed to fill in.
func (s *setting) blankIsUnset() bool {
	return s.def == "" && s.name != "log.dirs" &&
		(s.kind == kmsg.ConfigTypeString || s.kind == kmsg.ConfigTypeList || s.kind == password)
}

// A rule narrows the values of a type. For a list it applies to each item.
type rule struct {
	min, max int64 // of a number, if bounded
	bounded  bool
	choices  []string
	check    func(value) error // of the whole value
	text     string            // what check allows, for the reference page
}

func atLeast(low int64) rule       { return between(low, math.MaxInt64) }
func between(low, high int64) rule { return rule{min: low, max: high, bounded: true} }
func oneOf(choices ...string) rule { return rule{choices: choices} }

// onlyFalse refuses to switch on a feature that Ottla lacks.
func onlyFalse(feature string) rule {
	return rule{text: "false", check: func(v value) error {
		if v.bool() {
			return fmt.Errorf("must be false, since Ottla has no %s", feature)
		}
		return nil
	}}
}

// bounds returns the range of a whole number, which its type limits too.
func (s *setting) bounds() (low, high int64) {
	switch s.kind {
	case kmsg.ConfigTypeShort:
		low, high = math.MinInt16, math.MaxInt16
	case kmsg.ConfigTypeInt:
		low, high = math.MinInt32, math.MaxInt32
	default:
		low, high = math.MinInt64, math.MaxInt64
	}
	if s.valid.bounded {
		return max(low, s.valid.min), min(high, s.valid.max)
	}
	return low, high
}

// parse checks text, given under one of the setting's names, and returns its canonical form.
func (s *setting) parse(name, text string) (value, error) {
	text = strings.TrimSpace(text)
	v, err := s.canonical(text)
	if err == nil && s.valid.check != nil {
		err = s.valid.check(v)
	}
	if err != nil && s.isSecret() {
		return "", invalid(name, "%v", err)
	}
	if err != nil {
		return "", invalid(name, "is %q but %v", clip(text), err)
	}
	return v, nil
}

func (s *setting) canonical(text string) (value, error) {
	if !utf8.ValidString(text) {
		return "", errors.New("must be UTF-8 text")
	}
	switch s.kind {
	case kmsg.ConfigTypeBoolean:
		text = strings.ToLower(text)
		if text != "true" && text != "false" {
			return "", errors.New("must be true or false")
		}
		return value(text), nil
	case kmsg.ConfigTypeShort, kmsg.ConfigTypeInt, kmsg.ConfigTypeLong:
		return s.wholeNumber(text)
	case kmsg.ConfigTypeDouble:
		return s.fraction(text)
	case password:
		return value(text), nil // PEM has line breaks
	case kmsg.ConfigTypeList:
		items := splitList(text)
		if s.valid.choices != nil && text != "" && len(items) <= strings.Count(text, ",") {
			return "", errors.New("must not have an empty item")
		}
		for _, item := range items {
			if err := s.checkText(item); err != nil {
				return "", err
			}
		}
		return value(strings.Join(items, ",")), nil
	default:
		return value(text), s.checkText(text)
	}
}

func (s *setting) wholeNumber(text string) (value, error) {
	low, high := s.bounds()
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return "", errors.New("must be a whole number, without a unit or separators")
	case n < low, err != nil && n < 0:
		return "", fmt.Errorf("must be at least %d", low)
	case n > high, err != nil:
		return "", fmt.Errorf("must be at most %d", high)
	}
	return number(n), nil
}

func (s *setting) fraction(text string) (value, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return "", errors.New("must be a number such as 0.5")
	}
	if s.valid.bounded && (f < float64(s.valid.min) || f > float64(s.valid.max)) {
		return "", fmt.Errorf("must be from %d to %d", s.valid.min, s.valid.max)
	}
	text = strconv.FormatFloat(f, 'G', -1, 64)
	if !strings.ContainsAny(text, ".E") {
		text += ".0" // as Java prints it
	}
	return value(text), nil
}

func (s *setting) checkText(text string) error {
	switch {
	case s.valid.choices != nil && !slices.Contains(s.valid.choices, text):
		return fmt.Errorf("must be one of: %s", strings.Join(s.valid.choices, ", "))
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("must not hold a line break or another control character")
	}
	return nil
}

// wholeAsFloat matches how JSON writers and Helm print whole numbers: 3.0 and 6.048e+08. It
// leaves out 1.000, which may be a thousand.
var wholeAsFloat = regexp.MustCompile(`^-?\d+(\.0|(\.\d+)?[eE]\+?\d+)$`)

// respell corrects the case of choices, stray commas and the form of whole numbers. Static
// settings get this favour; over the wire Kafka refuses all three, and so do we.
func (s *setting) respell(text string) string {
	if (s.kind == short || s.kind == integer || s.kind == long) && wholeAsFloat.MatchString(text) {
		if f, _ := strconv.ParseFloat(text, 64); math.Abs(f) < 1<<53 {
			return strconv.FormatFloat(f, 'f', -1, 64)
		}
	}
	if s.valid.choices == nil {
		return text
	}
	items := splitList(text)
	for i, item := range items {
		for _, choice := range s.valid.choices {
			if strings.EqualFold(item, choice) {
				items[i] = choice
			}
		}
	}
	return strings.Join(items, ",")
}

// splitList drops the spaces around items, and empty items, which a trailing comma leaves.
func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// A value is the canonical text of a setting. It has been checked, so reading it cannot fail.
type value string

// century caps durations. Kafka writes "forever" as 2^63-1 ms, which a Duration cannot hold.
const century = 100 * 365 * 24 * time.Hour

func number(n int64) value { return value(strconv.FormatInt(n, 10)) }

func (v value) bool() bool           { return v == "true" }
func (v value) int() int             { return int(v.int64()) }
func (v value) list() []string       { return splitList(string(v)) }
func (v value) has(item string) bool { return slices.Contains(v.list(), item) }

func (v value) int64() int64 {
	n, _ := strconv.ParseInt(string(v), 10, 64)
	return n
}

func (v value) float() float64 {
	f, _ := strconv.ParseFloat(string(v), 64)
	return f
}

func (v value) millis() time.Duration {
	return time.Duration(min(v.int64(), century.Milliseconds())) * time.Millisecond
}

// limit reads a count for which unset, any negative number and 2^63-1 all mean "no limit": -1.
func (v value) limit() int64 {
	if n := v.int64(); v != "" && n >= 0 && n < math.MaxInt64 {
		return n
	}
	return -1
}

// rate is limit for bytes a second, where 0 is as slow as can be.
func (v value) rate() int64 { return cmp.Or(v.limit(), 1) }

// millisLimit is limit for a time.
func (v value) millisLimit() time.Duration {
	if v.limit() < 0 || v.millis() == century {
		return -1
	}
	return v.millis()
}

// times converts minutes or hours, which are 32-bit, to milliseconds. Negative stays "no limit".
func (v value) times(scale int64) value {
	if scale == 0 {
		return v
	}
	return number(max(v.int64()*scale, -1))
}

// A settingError blames one setting, so that Load can say where it was set.
type settingError struct {
	name, problem string
}

func (e *settingError) Error() string { return plain(e.name) + " " + e.problem }

func invalid(name, format string, args ...any) error {
	return &settingError{name, fmt.Sprintf(format, args...)}
}

// clip bounds the user's text in a message.
func clip(text string) string {
	const most = 200
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// plain is clip for text that needs quotes only if it could disturb a terminal or a log.
func plain(text string) string {
	text = clip(text)
	if quoted := strconv.Quote(text); quoted != `"`+text+`"` || text == "" {
		return quoted
	}
	return text
}
