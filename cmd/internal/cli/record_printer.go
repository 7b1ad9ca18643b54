package cli

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// layoutFlags say how records are printed as text.
type layoutFlags struct {
	meta, keys, headers bool
	format              string
}

func (l *layoutFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&l.meta, "meta", false, "print each record's topic, partition, offset and time")
	flags.BoolVarP(&l.keys, "keys", "k", false, "print each record's key")
	flags.BoolVarP(&l.headers, "headers", "H", false, "print each record's headers")
	flags.StringVar(&l.format, "format", "", "print by `LAYOUT`, of %t topic, %p partition, %o offset, %d time, "+
		"%k key, %v value and %h{%k=%v } headers")
}

// A recordPrinter writes records in one layout.
type recordPrinter struct {
	layoutFlags
	out       *bufio.Writer
	isJSON    bool
	escapes   bool
	formatter *kgo.RecordFormatter // nil without --format
	line      []byte
}

func (l *layoutFlags) printer(cmd *cobra.Command, isJSON bool) (*recordPrinter, error) {
	out := cmd.OutOrStdout()
	p := &recordPrinter{layoutFlags: *l, out: bufio.NewWriterSize(out, 64<<10), isJSON: isJSON, escapes: isTerminal(out)}
	if l.format == "" {
		return p, nil
	}
	if isJSON || l.meta || l.keys || l.headers {
		return nil, usagef("--format is the whole layout: leave out --output json, --meta, --keys and --headers")
	}
	var err error
	p.formatter, err = kgo.NewRecordFormatter(l.format)
	if err != nil {
		return nil, usagef("--format: %w", err)
	}
	return p, nil
}

func (p *recordPrinter) print(r *kgo.Record) (err error) {
	switch {
	case p.isJSON:
		p.line, err = encodeRecord(r)
		if err != nil {
			return err
		}
	case p.formatter == nil:
		p.line = p.appendColumns(p.line[:0], r)
	case p.escapes:
		p.line = appendPrintable(p.line[:0], p.formatter.AppendRecord(nil, r), "\n\t")
	default:
		p.line = p.formatter.AppendRecord(p.line[:0], r)
	}
	_, err = p.out.Write(p.line)
	return err
}

func (p *recordPrinter) flush() error { return p.out.Flush() }

// appendColumns puts tabs between the columns, and the value last.
func (p *recordPrinter) appendColumns(line []byte, r *kgo.Record) []byte {
	if p.meta {
		line = p.appendField(line, []byte(r.Topic))
		line = fmt.Appendf(line, "\t%d\t%d\t%s\t", r.Partition, r.Offset, r.Timestamp.Format(timeLayout))
	}
	if p.keys {
		line = append(p.appendField(line, r.Key), '\t')
	}
	if p.headers {
		for i, h := range r.Headers {
			if i > 0 {
				line = append(line, ',')
			}
			line = p.appendField(append(p.appendField(line, []byte(h.Key)), '='), h.Value)
		}
		line = append(line, '\t')
	}
	return append(p.appendField(line, r.Value), '\n')
}

func (p *recordPrinter) appendField(line, field []byte) []byte {
	if p.escapes {
		return appendPrintable(line, field, "")
	}
	return append(line, field...)
}
