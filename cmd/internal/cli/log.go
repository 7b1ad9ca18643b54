package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// NewLogCommand returns "ottla log", which works on the partitions in fsys.
func NewLogCommand(fsys vfs.FS) *cobra.Command {
	var format outputFormat
	cmd := newParentCommand("log", "Verify, print or repair the files of partitions",
		newVerifyCommand(fsys, &format), newDumpCommand(fsys, &format), newRepairCommand(fsys, &format))
	format.register(cmd)
	cmd.SetFlagErrorFunc(usageError)
	return cmd
}

// segmentDamage describes one damaged range of a segment file.
type segmentDamage struct {
	File        string `json:"file"`
	Position    int64  `json:"position"`
	Bytes       int64  `json:"bytes"`
	FirstOffset int64  `json:"first_offset"`
	LastOffset  *int64 `json:"last_offset"` // nil if unknown; below FirstOffset if the range held no offsets
	Reason      string `json:"reason"`

	text string
}

func segmentDamageOf(d log.Damage) segmentDamage {
	d.Path = filepath.Base(d.Path)
	f := segmentDamage{
		File: d.Path, Position: d.Position, Bytes: d.Length, FirstOffset: d.First, Reason: d.Reason, text: d.String(),
	}
	if d.Next != log.UnknownEnd {
		f.LastOffset = new(d.Next - 1)
	}
	return f
}

// A verifyResult is the state of one partition's files.
type verifyResult struct {
	Path          string          `json:"path"`
	Status        string          `json:"status"` // sound, damaged, unreadable or repaired
	Error         string          `json:"error,omitempty"`
	HasCheckpoint *bool           `json:"has_checkpoint,omitempty"`
	UnsyncedBytes int64           `json:"unsynced_bytes,omitempty"`
	Damage        []segmentDamage `json:"damage"`

	summary, advice string
}

func intactResult(path string) verifyResult {
	return verifyResult{Path: path, Status: "sound", summary: "sound", Damage: []segmentDamage{}}
}

// add records the damage that was found. If there is any, it also sets the status and the summary.
func (v *verifyResult) add(found []log.Damage, status, summary string) {
	for _, d := range found {
		v.Status, v.summary = status, summary
		v.Damage = append(v.Damage, segmentDamageOf(d))
	}
}

func (v verifyResult) render(p *page) {
	lines := p.fields()
	lines.row(v.Path + ": " + v.summary)
	for _, f := range v.Damage {
		lines.remark(f.text)
	}
	if v.advice != "" {
		lines.row(v.advice)
	}
}

func verify(fsys vfs.FS, path string) verifyResult {
	v := intactResult(path)
	var found []log.Damage
	stored, err := log.Inspect(fsys, path)
	if err == nil {
		found, err = stored.Verify()
	}
	if err != nil {
		v.Status, v.Error, v.summary = "unreadable", err.Error(), "cannot be verified: "+err.Error()
		return v
	}
	v.add(found, "damaged", "DAMAGED")
	v.HasCheckpoint = new(stored.HasCheckpoint())
	if !*v.HasCheckpoint {
		v.summary += "; it has no checkpoint, so a flaw at its end may be a write that a crash cut short"
		return v
	}
	v.UnsyncedBytes = stored.Unsynced()
	if v.UnsyncedBytes > 0 {
		v.summary += fmt.Sprintf("; %d bytes lie beyond its checkpoint, and a torn end among them is left to the broker's next start", v.UnsyncedBytes)
	}
	return v
}

// verifyResults are printed together only as JSON. As text, each result is printed as soon as it is known.
type verifyResults []verifyResult

func (verifyResults) render(*page) {}

func newVerifyCommand(fsys vfs.FS, format *outputFormat) *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR...",
		Short: "Read every batch, and list what is damaged",
		Long: `Read every batch, and list what is damaged: the file, its bytes and their offsets.

DIR is a partition's directory, or one of log.dirs for all partitions in it. Nothing is changed.
The exit status is 1 if there is damage. On a running broker, retention or compaction may replace
a file while it is read; run it again before you believe that.

A broker repairs damage by itself while another replica has the records. If none has, restore the
file from a backup and restart, or see "ottla log repair --help".`,
		Example: "  ottla log verify /var/lib/ottla\n  ottla log verify /var/lib/ottla/orders-0 --output json",
		Args:    argCount(1, unlimited),
		RunE: func(cmd *cobra.Command, args []string) error {
			var partitions []string
			for _, dir := range args {
				found, err := store.PartitionDirs(fsys, dir)
				if err != nil {
					return err
				}
				partitions = append(partitions, found...)
			}
			all, failed := verifyResults{}, 0
			bar := newProgress(cmd.ErrOrStderr(), "verifying", int64(len(partitions)), inItems)
			defer bar.end()
			for done, path := range partitions {
				if cmd.Context().Err() != nil {
					return errInterrupted
				}
				bar.redraw(int64(done))
				v := verify(fsys, path)
				bar.end() // clear the line for the result
				if v.Status != "sound" {
					failed++
				}
				if format.isJSON() {
					all = append(all, v)
				} else if err := format.print(cmd.OutOrStdout(), v); err != nil {
					return err
				}
			}
			if err := format.print(cmd.OutOrStdout(), all); err != nil || failed == 0 {
				return err
			}
			return fmt.Errorf("%d of %d partitions are damaged or cannot be read", failed, len(partitions))
		},
	}
}

func newRepairCommand(fsys vfs.FS, format *outputFormat) *cobra.Command {
	var apply bool
	cmd := &cobra.Command{
		Use:   "repair PARTITION-DIR",
		Short: "Give up the damaged records of a partition that has no other copy",
		Long: `Give up the damaged records of a partition that has no other copy.

Without --apply it only lists them. With it, on a stopped broker, it rewrites the damaged segments
without them. Every other record keeps its offset, and consumers pass over the gap. Transaction
markers are written again. The damaged bytes are kept in the directory, as ottla.dropped-OFFSET.

Do not use it while another replica has the records: the broker fetches them from there by itself,
but not once they are given up.`,
		Example: "  ottla log repair /var/lib/ottla/orders-0 --apply",
		Args:    argCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !apply {
				v := verify(fsys, args[0])
				if len(v.Damage) > 0 {
					v.advice = "Nothing was changed. Add --apply to give up these records for good."
				}
				if err := format.print(cmd.OutOrStdout(), v); err != nil || v.Error == "" {
					return err
				}
				return errors.New("the partition cannot be read")
			}
			dropped, err := store.Salvage(fsys, args[0])
			if err != nil {
				return err
			}
			v := intactResult(args[0])
			v.add(dropped, "repaired", "gave up")
			if len(dropped) == 0 {
				v.summary += ", so nothing was changed"
			} else {
				v.advice = "Start the broker to serve the rest."
			}
			return format.print(cmd.OutOrStdout(), v)
		},
	}
	cmd.Flags().BoolVar(&apply, "apply", false, "make the change, rather than only report")
	return cmd
}
