package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// completionTimeout keeps a cluster that is away from freezing the shell.
const completionTimeout = 2 * time.Second

// offer completes a flag with fixed words.
func offer(cmd *cobra.Command, flag string, words ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the flag is misspelt
	}
}

// complete completes with the names that the cluster lists.
func (a *app) complete(list func(*session, context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp
		if a.readEnvironment() != nil {
			return nil, directive
		}
		cmd.SetIn(strings.NewReader("")) // so that nobody is asked for a password
		a.target.timeout = completionTimeout
		s, err := a.open(cmd)
		if err != nil {
			return nil, directive
		}
		defer s.close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		found, _ := list(s, ctx) // a part of them is better than none
		return slices.DeleteFunc(found, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name) || !isShellWord(name)
		}), directive
	}
}

// isShellWord reports whether a name means only itself to a shell. Any client can name a group, and
// some completion scripts expand what they are offered.
func isShellWord(name string) bool {
	return name == printable(name) && !strings.ContainsAny(name, " !\"#$&'()*;<>?[\\]^`{|}~")
}
