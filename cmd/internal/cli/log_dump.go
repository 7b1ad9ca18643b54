package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

var errDumped = errors.New("the last offset was reached")

// A dump prints the batches between two offsets.
type dump struct {
	from, to int64
	records  bool

	out     io.Writer
	file    string
	damaged bool
}

func newDumpCommand(fsys vfs.FS) *cobra.Command {
	var d dump
	cmd := &cobra.Command{
		Use:   "dump PARTITION-DIR",
		Short: "Print a partition's batches, and go on after damage",
		Long: `Print a partition's batches, one to a line, and go on after damage.

It shows what the files hold, so also records that are aborted or not yet committed. Nothing is
changed. The exit status is 1 if it met damage.`,
		Example: "  ottla log dump /var/lib/ottla/orders-0 --from 1200 --to 1210 --records",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("to") {
				d.to = math.MaxInt64
			}
			if d.from < 0 || d.to < d.from {
				return errors.New("--from must not be negative, nor --to below it")
			}
			stored, err := log.Inspect(fsys, args[0])
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			d.out = out
			err = stored.Walk(d.from, func(path string, position int64, b record.Batch) error {
				return errors.Join(cmd.Context().Err(), d.batch(path, position, b))
			}, d.damage)
			if errors.Is(err, errDumped) {
				err = nil
			}
			if err == nil && d.damaged {
				err = errors.New("the partition is damaged")
			}
			return errors.Join(err, out.Flush())
		},
	}
	cmd.Flags().Int64Var(&d.from, "from", 0, "the first offset")
	cmd.Flags().Int64Var(&d.to, "to", 0, "the last offset (default: the end)")
	cmd.Flags().BoolVar(&d.records, "records", false, "also print each record's key, value and headers")
	return cmd
}

func (d *dump) enter(path string) {
	if path != d.file {
		d.file = path
		fmt.Fprintln(d.out, filepath.Base(path))
	}
}

func (d *dump) damage(found log.Damage) error {
	if found.First > d.to {
		return errDumped
	}
	if found.Next >= d.from {
		d.enter(found.Path)
		d.damaged, found.Path = true, "DAMAGED"
		fmt.Fprintf(d.out, "  %s\n", found)
	}
	return nil
}

func (d *dump) batch(path string, position int64, b record.Batch) error {
	if b.BaseOffset() > d.to {
		return errDumped
	}
	d.enter(path)
	line := fmt.Sprintf("  offsets=%d-%d position=%d bytes=%d records=%d leader_epoch=%d timestamp=%d codec=%v",
		b.BaseOffset(), b.LastOffset(), position, b.Size(), b.Count(), b.LeaderEpoch(), b.MaxTimestamp(), b.Codec())
	if b.ProducerID() >= 0 {
		line += fmt.Sprintf(" producer=%d producer_epoch=%d sequence=%d", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	}
	if marker, ok, _ := b.Marker(); ok {
		outcome := map[bool]string{true: "commit", false: "abort"}[marker.Commit]
		line += fmt.Sprintf(" marker=%s coordinator_epoch=%d", outcome, marker.CoordinatorEpoch)
	} else if b.IsTransactional() {
		line += " transactional"
	}
	if _, err := fmt.Fprintln(d.out, line); err != nil || !d.records || b.IsControl() {
		return err
	}
	return b.Each(func(r record.Record) bool {
		if d.from <= r.Offset && r.Offset <= d.to {
			fmt.Fprintf(d.out, "    offset=%d timestamp=%d key=%s value=%s", r.Offset, r.Timestamp, quoted(r.Key), quoted(r.Value))
			for h := range r.Headers() {
				fmt.Fprintf(d.out, " %s:%s", quoted(h.Key), quoted(h.Value))
			}
			fmt.Fprintln(d.out)
		}
		return true
	})
}

func quoted(field []byte) string {
	if field == nil {
		return "null"
	}
	return strconv.Quote(string(field))
}
