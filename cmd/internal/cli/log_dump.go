package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// errDumped stops the walk over the log once it has passed --to.
var errDumped = errors.New("the last offset was reached")

// A dump prints the batches between two offsets.
type dump struct {
	from, to int64
	records  bool
	format   *outputFormat

	out     io.Writer
	file    string
	damaged bool
}

func newDumpCommand(fsys vfs.FS, format *outputFormat) *cobra.Command {
	d := dump{format: format}
	cmd := &cobra.Command{
		Use:   "dump PARTITION-DIR",
		Short: "Print a partition's batches, and go on after damage",
		Long: `Print a partition's batches, one to a line, and go on after damage.

It shows what the files hold, so also records that are aborted or not yet committed. Nothing is
changed. The exit status is 1 if it met damage. As JSON, each line is a batch, a record or damage.`,
		Example: "  ottla log dump /var/lib/ottla/orders-0 --from 1200 --to 1210 --records",
		Args:    argCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("to") {
				d.to = math.MaxInt64
			}
			if d.from < 0 || d.to < d.from {
				return usagef("--from must not be negative, nor --to below it")
			}
			stored, err := log.Inspect(fsys, args[0])
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			d.out = out
			err = stored.Walk(d.from, func(path string, position int64, b record.Batch) error {
				if cmd.Context().Err() != nil {
					return errInterrupted
				}
				return d.batch(path, position, b)
			}, d.damage)
			if errors.Is(err, errDumped) {
				err = nil
			}
			if err == nil && d.damaged {
				err = errors.New("the partition is damaged")
			}
			return ignoreBrokenPipe(errors.Join(err, out.Flush()))
		},
	}
	cmd.Flags().Int64Var(&d.from, "from", 0, "the first offset")
	cmd.Flags().Int64Var(&d.to, "to", 0, "the last offset (default: the end)")
	cmd.Flags().BoolVar(&d.records, "records", false, "also print each record's key, value and headers")
	return cmd
}

// A dumpLine is one line of the JSON output. Exactly one of its fields is set.
type dumpLine struct {
	Batch  *dumpedBatch   `json:"batch,omitempty"`
	Record *dumpedRecord  `json:"record,omitempty"`
	Damage *segmentDamage `json:"damage,omitempty"`
}

type dumpedBatch struct {
	File          string `json:"file"`
	FirstOffset   int64  `json:"first_offset"`
	LastOffset    int64  `json:"last_offset"`
	Position      int64  `json:"position"`
	Bytes         int64  `json:"bytes"`
	Records       int64  `json:"records"`
	LeaderEpoch   int32  `json:"leader_epoch"`
	Timestamp     int64  `json:"timestamp"`
	Codec         string `json:"codec"`
	Transactional bool   `json:"transactional"`

	Producer *dumpedProducer `json:"producer"`
	Marker   *dumpedMarker   `json:"marker"`
}

type dumpedProducer struct {
	ID       int64 `json:"id"`
	Epoch    int16 `json:"epoch"`
	Sequence int32 `json:"sequence"`
}

type dumpedMarker struct {
	Outcome          string `json:"outcome"`
	CoordinatorEpoch int32  `json:"coordinator_epoch"`
}

type dumpedRecord struct {
	Offset    int64 `json:"offset"`
	Timestamp int64 `json:"timestamp"`
	jsonPair
	Headers []jsonPair `json:"headers"`
}

func (b dumpedBatch) String() string {
	line := fmt.Sprintf("offsets=%d-%d position=%d bytes=%d records=%d leader_epoch=%d timestamp=%d codec=%s",
		b.FirstOffset, b.LastOffset, b.Position, b.Bytes, b.Records, b.LeaderEpoch, b.Timestamp, b.Codec)
	if p := b.Producer; p != nil {
		line += fmt.Sprintf(" producer=%d producer_epoch=%d sequence=%d", p.ID, p.Epoch, p.Sequence)
	}
	if m := b.Marker; m != nil {
		line += fmt.Sprintf(" marker=%s coordinator_epoch=%d", m.Outcome, m.CoordinatorEpoch)
	} else if b.Transactional {
		line += " transactional"
	}
	return line
}

// print writes one line in the chosen format. As text, the file's name is printed above its first line.
func (d *dump) print(path string, line dumpLine, text string) error {
	if d.format.isJSON() {
		encoded, err := encodeJSON(line, "")
		if err == nil {
			_, err = d.out.Write(encoded)
		}
		return err
	}
	if path != d.file {
		d.file = path
		fmt.Fprintln(d.out, filepath.Base(path))
	}
	_, err := fmt.Fprintln(d.out, " ", text)
	return err
}

func (d *dump) damage(found log.Damage) error {
	if found.First > d.to {
		return errDumped
	}
	if found.Next < d.from {
		return nil
	}
	path, line := found.Path, dumpLine{Damage: new(segmentDamageOf(found))}
	d.damaged = true
	found.Path = "DAMAGED" // the text begins with the path, and print shows the file's name already
	return d.print(path, line, found.String())
}

func (d *dump) batch(path string, position int64, b record.Batch) error {
	if b.BaseOffset() > d.to {
		return errDumped
	}
	dumped := dumpedBatch{
		File: filepath.Base(path), FirstOffset: b.BaseOffset(), LastOffset: b.LastOffset(), Position: position,
		Bytes: int64(b.Size()), Records: int64(b.Count()), LeaderEpoch: b.LeaderEpoch(), Timestamp: b.MaxTimestamp(),
		Codec: b.Codec().String(), Transactional: b.IsTransactional(),
	}
	if b.ProducerID() >= 0 {
		dumped.Producer = &dumpedProducer{b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()}
	}
	if marker, ok, _ := b.Marker(); ok {
		dumped.Marker = &dumpedMarker{map[bool]string{true: "commit", false: "abort"}[marker.Commit], marker.CoordinatorEpoch}
	}
	err := d.print(path, dumpLine{Batch: &dumped}, dumped.String())
	if err != nil || !d.records || b.IsControl() {
		return err
	}
	readErr := b.Each(func(r record.Record) bool {
		if d.from <= r.Offset && r.Offset <= d.to {
			err = d.record(path, r)
		}
		return err == nil
	})
	return errors.Join(readErr, err)
}

func (d *dump) record(path string, r record.Record) error {
	dumped := dumpedRecord{r.Offset, r.Timestamp, encodePair(r.Key, r.Value), []jsonPair{}}
	var text strings.Builder
	fmt.Fprintf(&text, "  offset=%d timestamp=%d key=%s value=%s", r.Offset, r.Timestamp, quoted(r.Key), quoted(r.Value))
	for h := range r.Headers() {
		dumped.Headers = append(dumped.Headers, encodePair(h.Key, h.Value))
		fmt.Fprintf(&text, " %s:%s", quoted(h.Key), quoted(h.Value))
	}
	return d.print(path, dumpLine{Record: &dumped}, text.String())
}

func quoted(field []byte) string {
	if field == nil {
		return "null"
	}
	return strconv.Quote(string(field))
}
