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
	name  string // its name on a broker; "" if only topics have it
	topic string // its name on a topic; "" if only brokers have it
	kind  kmsg.ConfigType
	def   value // "" if there is none
	valid rule
	doc   string

	// defDoc describes a default that follows from other settings or from the cluster.
	defDoc string
	// controllerChooses leaves the field at 0 unless the user gives a value. The controller then
	// chooses one by the number of brokers.
	controllerChooses bool
	// dynamic lets the broker setting be altered while the broker runs.
	dynamic bool
	// hidden keeps the setting out of descriptions unless it is set.
	hidden bool
	// perListener allows the prefix listener.name.NAME., which sets it for that listener only.
	perListener bool

	// standsFor makes this row an alias of another, with lower precedence: log.retention.hours stands
	// for log.retention.ms. scale converts its value to the other's unit, unless it is 0.
	standsFor string
	scale     int64

	// A row takes effect through one of these three. If it has none, it is accepted and does nothing.
	set      func(*Config, value)
	setTopic func(*Topic, value)
	topology bool // read by readTopology
}

// primaryName returns the name of the setting that s is an alias of, or else s's own name.
func (s *setting) primaryName() string { return cmp.Or(s.standsFor, s.name) }

func (s *setting) effective() bool {
	return s.set != nil || s.setTopic != nil || s.topology || s.standsFor != ""
}

// isSecret reports whether the value must never be shown. The JWKS URL counts, since it may hold a
// password.
func (s *setting) isSecret() bool { return s.kind == password || s.name == jwksName }

// blankIsUnset reports whether "name=" in a file means that the setting is not set. That holds for a
// text, list or password without a default. For any other setting, and for log.dirs, a blank is more
// likely a template variable that was not filled in, and is parsed like any other value.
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
		return "", invalid(name, "is %q but %v", truncate(text), err)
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

// normalize corrects the case of a choice, stray commas in a list of choices, and a whole number
// written as a float. Only static settings are normalized. Kafka refuses all three in a request, and so
// does Ottla.
func (s *setting) normalize(text string) string {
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

// A value is the canonical text of a setting. It has been validated, so reading it cannot fail.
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

// limit returns a count, or -1 for no limit. An unset value, any negative number and 2^63-1 all mean no
// limit.
func (v value) limit() int64 {
	if n := v.int64(); v != "" && n >= 0 && n < math.MaxInt64 {
		return n
	}
	return -1
}

// rate is like limit, for bytes a second. It turns 0 into 1, the slowest possible rate.
func (v value) rate() int64 { return cmp.Or(v.limit(), 1) }

// millisLimit is like limit, for a duration in milliseconds.
func (v value) millisLimit() time.Duration {
	if v.limit() < 0 || v.millis() == century {
		return -1
	}
	return v.millis()
}

// times multiplies a 32-bit value by scale, for example to turn hours into milliseconds. A negative
// value becomes -1, which means no limit. A scale of 0 leaves the value as it is.
func (v value) times(scale int64) value {
	if scale == 0 {
		return v
	}
	return number(max(v.int64()*scale, -1))
}

// A settingError is an error about one setting. It keeps the name, so that [Load] can say where it was
// set.
type settingError struct {
	name, problem string
}

func (e *settingError) Error() string { return quoteIfNeeded(e.name) + " " + e.problem }

func invalid(name, format string, args ...any) error {
	return &settingError{name, fmt.Sprintf(format, args...)}
}

// truncate shortens a user's text for a message.
func truncate(text string) string {
	const most = 200
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// quoteIfNeeded truncates text, and quotes it if it is empty or has characters that could disturb a
// terminal or a log.
func quoteIfNeeded(text string) string {
	text = truncate(text)
	if quoted := strconv.Quote(text); quoted != `"`+text+`"` || text == "" {
		return quoted
	}
	return text
}
