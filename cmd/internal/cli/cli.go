// Package cli holds the commands of ottla that administer a cluster or look at its files. They take the
// place of Kafka's shell tools, such as kafka-topics, kafka-consumer-groups, kafka-acls,
// kafka-console-producer and kafka-dump-log.
//
// [ClientCommands] returns the commands that talk to a cluster. [NewLogCommand] returns those that work on
// a broker's files, without the broker.
//
// Most client commands run in three steps. "ottla topic list" in topic.go is a short example.
//
//   - app.run connects. It reads the connection flags (target.go), finds a bootstrap address that works
//     (probe.go), and opens a clientSession (session.go).
//   - The command's action sends its requests, and returns an output. Kafka's requests go through
//     franz-go, and Ottla's private ones through a directConn (direct.go).
//   - The output is printed as text or as JSON (output.go), and an error is given its exit code (exit.go).
//
// The JSON names and the exit codes are public; docs/reference/cli.md lists them.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ClientCommands returns the commands that talk to a cluster.
func ClientCommands() []*cobra.Command {
	var commands []*cobra.Command
	for _, build := range []func(*app) *cobra.Command{
		newTopicCommand, newProduceCommand, newConsumeCommand, newGroupCommand,
		newClusterCommand, newUserCommand, newACLCommand, newDoctorCommand,
	} {
		a := &app{}
		cmd := build(a)
		a.register(cmd)
		commands = append(commands, cmd)
	}
	return commands
}

// An app holds the values of the flags that all client commands share.
type app struct {
	target targetFlags
	format outputFormat
	shared *pflag.FlagSet // the connection flags, which environment variables can set too
}

func (a *app) register(cmd *cobra.Command) {
	a.shared = pflag.NewFlagSet("connection", pflag.ContinueOnError)
	a.target.register(a.shared)
	cmd.PersistentFlags().AddFlagSet(a.shared)
	a.format.register(cmd)
	completeWithWords(cmd, "sasl-mechanism", saslMechanisms()...)
	cmd.SetFlagErrorFunc(usageError)
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error { return a.readEnvironment() }
}

// readEnvironment gives each connection flag that was left out the value of its OTTLA_ variable.
func (a *app) readEnvironment() (err error) {
	a.shared.VisitAll(func(f *pflag.Flag) {
		name := "OTTLA_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		switch value := os.Getenv(name); {
		case f.Changed && f.Value.String() == "":
			// An unset shell variable must not quietly select another cluster, or less security.
			err = usagef("--%s is empty: give it a value or leave it out", f.Name)
		case !f.Changed && value != "":
			if setErr := f.Value.Set(value); setErr != nil {
				err = usagef("%s is %q, which is no valid %s", name, value, f.Value.Type())
			}
		}
	})
	return err
}

// An action is the work of a command. If it returns an output along with an error, both are printed.
type action func(ctx context.Context, s *clientSession, args []string) (output, error)

// run turns an action into a command's RunE. It connects, runs the action within --timeout, and prints its
// output.
func (a *app) run(act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.open(cmd)
		if err != nil {
			return err
		}
		defer s.close()
		ctx, cancel := context.WithTimeout(cmd.Context(), a.target.timeout)
		defer cancel()
		result, err := act(ctx, s, args)
		if err == nil {
			// An action ignores the errors of its optional requests, so after an interrupt its output may
			// be incomplete.
			err = cmd.Context().Err()
		}
		return errors.Join(s.explain(err), a.format.print(cmd.OutOrStdout(), result))
	}
}

// newParentCommand returns a command that does nothing but hold subcommands.
func newParentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return usagef("%s has no command %q; did you mean %s?", cmd.CommandPath(), args[0], similar[0])
			}
			return usageError(cmd, fmt.Errorf("there is no command %q", args[0]))
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

// unlimited tells argCount that there is no upper limit.
const unlimited = -1

// argCount accepts from least to most arguments, none of them empty.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("an argument is missing: %s", cmd.UseLine())
		case most != unlimited && len(args) > most:
			return usagef("there are too many arguments: %s", cmd.UseLine())
		}
		for _, arg := range args {
			if arg == "" {
				return usagef("an argument is empty: %s", cmd.UseLine())
			}
		}
		return nil
	}
}

// checkExclusive returns a usage error if more than one of the flags was given.
func checkExclusive(cmd *cobra.Command, flags ...string) error {
	var given []string
	for _, name := range flags {
		if cmd.Flag(name).Changed {
			given = append(given, name)
		}
	}
	if len(given) > 1 {
		return usagef("--%s and --%s cannot be used together", given[0], given[1])
	}
	return nil
}

func registerDryRun(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show what would happen, and change nothing")
}

// A choice is a flag that takes one of a few words, in any case.
type choice struct {
	value   *string
	allowed []string
}

// registerChoice adds a choice flag. Its default is the first of the allowed words.
func registerChoice(cmd *cobra.Command, value *string, name, usage string, allowed ...string) {
	*value = allowed[0]
	cmd.Flags().Var(choice{value, allowed}, name, usage+": "+strings.Join(allowed, ", "))
	completeWithWords(cmd, name, allowed...)
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return "NAME" }

func (c choice) Set(given string) error {
	for _, word := range c.allowed {
		if strings.EqualFold(word, given) {
			*c.value = word
			return nil
		}
	}
	return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
}
