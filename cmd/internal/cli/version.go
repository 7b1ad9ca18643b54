package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// NewVersionCommand returns "ottla version".
func NewVersionCommand() *cobra.Command {
	var format outputFormat
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  ottla version --output json",
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error { return format.print(cmd.OutOrStdout(), thisBuild()) },
	}
	format.register(cmd)
	cmd.SetFlagErrorFunc(usageError)
	return cmd
}

// Version returns the line that "ottla version" prints.
func Version() string { return thisBuild().String() }

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// release is set by the linker, for the archives and the image.
var release string

// thisBuild describes this binary. Its version is release if that is set, and otherwise the tag or commit
// that the Go toolchain recorded.
func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		b.Version = info.Main.Version
	}
	b.Version = cmp.Or(release, b.Version)
	return b
}

func (b build) String() string { return fmt.Sprintf("ottla %s %s %s", b.Version, b.Go, b.Platform) }

func (b build) render(p *page) { p.line("%s", b) }
