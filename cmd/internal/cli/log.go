package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/vfs"
)

// NewLogCommand returns "ottla log", which works on the partitions in fsys.
func NewLogCommand(fsys vfs.FS) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Verify, print or repair the files of partitions",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newVerifyCommand(fsys), newDumpCommand(fsys), newRepairCommand(fsys))
	return cmd
}

func newVerifyCommand(fsys vfs.FS) *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR...",
		Short: "Read every batch, and list what is damaged",
		Long: `Read every batch, and list what is damaged: the file, its bytes and their offsets.

DIR is a partition's directory, or one of log.dirs for all partitions in it. Nothing is changed.
The exit status is 1 if there is damage. On a running broker, retention or compaction may replace
a file while it is read; run it again before you believe that.

A broker mends damage by itself while another replica leads. If there is none, restore the file
from a backup and restart, or see "ottla log repair --help".`,
		Example: "  ottla log verify /var/lib/ottla\n  ottla log verify /var/lib/ottla/orders-0",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var partitions []string
			for _, dir := range args {
				found, err := log.PartitionDirs(fsys, dir)
				if err != nil {
					return err
				}
				partitions = append(partitions, found...)
			}
			failed := 0
			for _, path := range partitions {
				if err := cmd.Context().Err(); err != nil {
					return err
				}
				if _, sound := verify(cmd.OutOrStdout(), fsys, path); !sound {
					failed++
				}
			}
			if failed > 0 {
				return fmt.Errorf("%d of %d partitions are damaged or cannot be read", failed, len(partitions))
			}
			return nil
		},
	}
}

// verify reports on one partition.
func verify(out io.Writer, fsys vfs.FS, path string) (found []log.Damage, sound bool) {
	stored, err := log.Inspect(fsys, path)
	if err == nil {
		found, err = stored.Verify()
	}
	if err != nil {
		fmt.Fprintf(out, "%s: cannot be verified: %s\n", printable(path), printable(err.Error()))
		return nil, false
	}
	verdict := "sound"
	if len(found) > 0 {
		verdict = "DAMAGED"
	}
	if !stored.HasCheckpoint() {
		verdict += "; it has no checkpoint, so a flaw at its end may be a write that a crash cut short"
	} else if unsynced := stored.Unsynced(); unsynced > 0 {
		verdict += fmt.Sprintf("; %d bytes beyond its checkpoint are left to the broker's next start", unsynced)
	}
	fmt.Fprintf(out, "%s: %s\n", printable(path), verdict)
	listDamage(out, found)
	return found, len(found) == 0
}

func listDamage(out io.Writer, found []log.Damage) {
	for _, d := range found {
		d.Path = filepath.Base(d.Path)
		fmt.Fprintf(out, "  %s\n", d)
	}
}

func newRepairCommand(fsys vfs.FS) *cobra.Command {
	var apply bool
	cmd := &cobra.Command{
		Use:   "repair PARTITION-DIR",
		Short: "Give up the damaged records of a partition that has no other copy",
		Long: `Give up the damaged records of a partition that has no other copy.

Without --apply it only lists them. With it, on a stopped broker, it rewrites the damaged segments
without them. Every other record keeps its offset, and consumers pass over the gap. The damaged
bytes are kept in the directory, as ottla.dropped-OFFSET.

Do not use it while another replica has the records: the broker fetches them from there by itself,
but not once they are given up.`,
		Example: "  ottla log repair /var/lib/ottla/orders-0 --apply",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			out := cmd.OutOrStdout()
			if !apply {
				found, sound := verify(out, fsys, args[0])
				if len(found) > 0 {
					fmt.Fprintln(out, "Nothing was changed. Add --apply to give up these records for good.")
				} else if !sound {
					return errors.New("the partition cannot be read")
				}
				return nil
			}
			dropped, err := log.Salvage(fsys, args[0])
			if err != nil {
				return err
			}
			if len(dropped) == 0 {
				fmt.Fprintf(out, "%s: sound, so nothing was changed\n", printable(args[0]))
				return nil
			}
			fmt.Fprintf(out, "%s: gave up\n", printable(args[0]))
			listDamage(out, dropped)
			fmt.Fprintln(out, "Start the broker to serve the rest.")
			return nil
		},
	}
	cmd.Flags().BoolVar(&apply, "apply", false, "make the change, rather than only report")
	return cmd
}
