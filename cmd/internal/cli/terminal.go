package cli

import (
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// OneLine joins the lines of a message, and escapes the characters that could control a terminal.
func OneLine(message string) string {
	return printable(strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "))
}

// printable escapes, as Go would, control characters, invisible ones, and bytes that are not UTF-8.
func printable(s string) string { return string(appendPrintable(nil, []byte(s), "")) }

// appendPrintable appends raw to dst, escaped as by printable. The characters in keep are not escaped.
func appendPrintable(dst, raw []byte, keep string) []byte {
	for len(raw) > 0 {
		r, size := utf8.DecodeRune(raw)
		if invalid := r == utf8.RuneError && size == 1; !invalid && (unicode.IsPrint(r) || strings.ContainsRune(keep, r)) {
			dst = append(dst, raw[:size]...)
		} else {
			escaped := strconv.Quote(string(raw[:size]))
			dst = append(dst, escaped[1:len(escaped)-1]...)
		}
		raw = raw[size:]
	}
	return dst
}

// isTerminal reports whether a command's input or output is a terminal.
func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// unknownTotal makes a progress bar a spinner with a count.
const unknownTotal = -1

// sizeOf returns the size of a stream that is a regular file, or else unknownTotal.
func sizeOf[Stream any](stream Stream) int64 {
	if file, ok := any(stream).(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return unknownTotal
}

// A progress is a progress bar. It is nil unless its output is a terminal, and its methods then do
// nothing.
type progress struct{ bar *progressbar.ProgressBar }

// A progressUnit says what a progress bar counts.
type progressUnit int

const (
	inItems progressUnit = iota
	inBytes
)

func newProgress(out io.Writer, label string, total int64, unit progressUnit) *progress {
	if !isTerminal(out) || total == 0 {
		return nil
	}
	return &progress{progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(label),
		progressbar.OptionShowBytes(unit == inBytes), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())}
}

// set moves the bar. A bar that cannot be drawn is no reason to stop the work, so errors are ignored.
func (p *progress) set(done int64) {
	if p != nil {
		_ = p.bar.Set64(done)
	}
}

// redraw is like set, but turns off the limit on how often the bar is drawn. It brings back at once a bar
// that end has cleared.
func (p *progress) redraw(done int64) {
	if p != nil {
		progressbar.OptionThrottle(0)(p.bar)
		p.set(done)
	}
}

func (p *progress) relabel(label string) {
	if p != nil {
		p.bar.Describe(printable(label))
	}
}

func (p *progress) end() {
	if p != nil {
		_ = p.bar.Clear()
	}
}
