// Ottla is a message broker that speaks the Kafka protocol. Run "ottla --help" for its commands.
//
// This package holds the commands that run or recover a node. The serve function in serve.go sets up what
// belongs to the whole process, such as signals and the garbage collector, and calls broker.Start. The
// administration commands are in cmd/internal/cli.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func main() {
	if err := newRootCommand().ExecuteContext(stopOnSignal()); err != nil {
		fail(err)
	}
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "ottla:", cli.OneLine(err.Error()))
	os.Exit(cli.ExitCode(err))
}

func newRootCommand() *cobra.Command {
	root := newServeCommand()
	root.Use = "ottla [FILE]"
	root.Long = `Ottla is a message broker that speaks the Kafka protocol.

With no command it runs a node: by default on localhost:9092, with its data in ./data.
Settings have Kafka's names. They come from FILE, then KAFKA_* variables, then flags,
each beating the one before.`
	root.Example = `  ottla
  ottla server.properties --override num.partitions=6
  ottla --listen :9092 --data-dir /var/lib/ottla
  ottla dev --brokers 3
  ottla produce greetings hello && ottla consume greetings`
	root.Version = cli.Version()
	root.SetVersionTemplate("{{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SuggestionsMinimumDistance = 2
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newServeCommand(), newDevCommand(), newRecoverCommand(), cli.NewVersionCommand())
	root.AddCommand(cli.NewLogCommand(vfs.OS()))
	root.AddCommand(cli.ClientCommands()...)
	return root
}
