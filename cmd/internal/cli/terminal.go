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

// OneLine joins the lines of a message, and escapes whatever could steer a terminal.
func OneLine(message string) string {
	return printable(strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "))
}

// printable escapes, as Go would, control characters, invisible ones, and bytes that are not UTF-8.
func printable(s string) string { return string(appendPrintable(nil, []byte(s), "")) }

// appendPrintable leaves the characters in spared as they are.
func appendPrintable(dst, raw []byte, spared string) []byte {
	for len(raw) > 0 {
		r, size := utf8.DecodeRune(raw)
		if invalid := r == utf8.RuneError && size == 1; !invalid && (unicode.IsPrint(r) || strings.ContainsRune(spared, r)) {
			dst = append(dst, raw[:size]...)
		} else {
			escaped := strconv.Quote(string(raw[:size]))
			dst = append(dst, escaped[1:len(escaped)-1]...)
		}
		raw = raw[size:]
	}
	return dst
}

// isTerminal takes a command's input or one of its outputs.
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

// A progress shows on a terminal how far long work has come. Elsewhere it is nil, and does nothing.
type progress struct{ bar *progressbar.ProgressBar }

func newProgress(out io.Writer, label string, total int64, inBytes bool) *progress {
	if !isTerminal(out) || total == 0 {
		return nil
	}
	return &progress{progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(label),
		progressbar.OptionShowBytes(inBytes), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())}
}

// A bar that cannot be drawn is no reason to stop the work, so its errors are dropped.
func (p *progress) set(done int64) {
	if p != nil {
		_ = p.bar.Set64(done)
	}
}

// redraw is set for a bar that was taken off the screen, and cannot wait for its next turn.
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
