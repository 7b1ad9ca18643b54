package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/controller"
)

// RecoveryPrinter adds the --output flag to "ottla recover-quorum", and returns a function that prints the
// command's result in that format.
func RecoveryPrinter(cmd *cobra.Command) func(r controller.Recovery, applied bool) error {
	var format outputFormat
	format.register(cmd)
	return func(r controller.Recovery, applied bool) error {
		return format.print(cmd.OutOrStdout(), recoveryReport{
			ClusterID: r.ClusterID, Node: r.NodeID, Voters: nonNil(r.Voters),
			Term: r.Term, Index: r.Index, Applied: applied,
		})
	}
}

type recoveryReport struct {
	ClusterID string  `json:"cluster_id"`
	Node      int32   `json:"node"`
	Voters    []int32 `json:"voters"` // before the recovery
	Term      uint64  `json:"term"`
	Index     uint64  `json:"index"`
	Applied   bool    `json:"applied"`
}

func (r recoveryReport) render(p *page) {
	fields := p.fields()
	fields.row("Cluster:", r.ClusterID)
	fields.row("Node:", r.Node)
	fields.row("Voters:", fmt.Sprint(r.Voters))
	fields.row("Term:", r.Term)
	fields.row("Index:", r.Index)
	if r.Applied {
		p.line("Node %d is now the only voter. Start it, then the other nodes.", r.Node)
	} else {
		p.line("Nothing was changed. Add --apply on the one survivor with the highest term, then index.")
	}
}
