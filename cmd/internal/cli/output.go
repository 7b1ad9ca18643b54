package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
)

// An output is what a command prints. As text it renders itself, and as JSON it is marshalled as it is.
type output interface{ render(*page) }

// outputFormat is the value of --output.
type outputFormat struct{ name string }

func (f *outputFormat) register(cmd *cobra.Command) {
	f.name = "text"
	cmd.PersistentFlags().VarP(choice{&f.name, []string{"text", "json"}}, "output", "o", "print as text or json")
	completeWithWords(cmd, "output", "text", "json")
}

func (f *outputFormat) isJSON() bool { return f.name == "json" }

func (f *outputFormat) print(out io.Writer, v output) error {
	if v == nil {
		return nil
	}
	var content []byte
	if f.isJSON() {
		var err error
		content, err = encodeJSON(v, "  ")
		if err != nil {
			return err
		}
	} else {
		var p page
		v.render(&p)
		content = p.bytes()
	}
	_, err := out.Write(content)
	return ignoreBrokenPipe(err)
}

// ignoreBrokenPipe drops EPIPE, which only means that a reader such as head(1) has read all that it wants.
func ignoreBrokenPipe(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

// encodeJSON returns value as JSON, followed by a newline. It escapes every character that is not
// printable, which is more than JSON requires.
func encodeJSON[T any](value T, indent string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	unsafe := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	if !bytes.ContainsFunc(encoded.Bytes(), unsafe) {
		return encoded.Bytes(), nil
	}
	var safe []byte
	for _, r := range encoded.String() {
		if !unsafe(r) {
			safe = append(safe, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe, nil
}

// A page is text in blocks, with an empty line between them. All that is put on it is escaped.
type page struct{ blocks []*table }

// A table is a block whose columns are aligned.
type table struct{ rows [][]string }

// fields starts a table without headings.
func (p *page) fields() *table {
	p.blocks = append(p.blocks, &table{})
	return p.blocks[len(p.blocks)-1]
}

func (p *page) table(headings ...string) *table {
	t := p.fields()
	t.rows = append(t.rows, headings)
	return t
}

func (p *page) line(format string, args ...any) { p.fields().row(fmt.Sprintf(format, args...)) }

// row shows what is empty or unknown as a dash, so that every row has all its columns.
func (t *table) row(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		switch value := cell.(type) {
		case *int64:
			row[i] = ifKnown(value, func(n int64) string { return strconv.FormatInt(n, 10) })
		case *int32:
			row[i] = ifKnown(value, func(n int32) string { return strconv.Itoa(int(n)) })
		case *string:
			row[i] = orEmpty(value)
		case []int32:
			row[i] = strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")
		default:
			row[i] = fmt.Sprint(value)
		}
		row[i] = printable(row[i])
		if row[i] == "" {
			row[i] = "-"
		}
	}
	t.rows = append(t.rows, row)
}

// remark continues the last column of the last row on a line of its own.
func (t *table) remark(text string) {
	row := make([]string, len(t.rows[len(t.rows)-1]))
	row[len(row)-1] = "  " + printable(text)
	t.rows = append(t.rows, row)
}

func ifKnown[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func (p *page) bytes() []byte {
	var out bytes.Buffer
	for i, block := range p.blocks {
		if i > 0 {
			out.WriteByte('\n')
		}
		aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range block.rows {
			fmt.Fprintln(aligned, strings.Join(row, "\t"))
		}
		aligned.Flush()
	}
	return out.Bytes()
}

func formatBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%dB", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f%ciB", size, "KMGTPE"[unit])
}

// countOf returns "1 topic" or "2 topics".
func countOf[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// nonNil keeps an empty list from becoming null in JSON.
func nonNil[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
