package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// completionTimeout keeps an unreachable cluster from freezing the shell.
const completionTimeout = 2 * time.Second

// completeWithWords makes the shell complete a flag with fixed words.
func completeWithWords(cmd *cobra.Command, flag string, words ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the flag is misspelt
	}
}

// complete returns a shell completion that offers the names which list gets from the cluster.
func (a *app) complete(list func(*clientSession, context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp
		if a.readEnvironment() != nil {
			return nil, directive
		}
		cmd.SetIn(strings.NewReader("")) // without a terminal, there is no prompt for a password
		a.target.timeout = completionTimeout
		s, err := a.open(cmd)
		if err != nil {
			return nil, directive
		}
		defer s.close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		found, _ := list(s, ctx) // offer the names that did arrive
		return slices.DeleteFunc(found, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name) || !isShellWord(name)
		}), directive
	}
}

// isShellWord reports whether a name is free of characters that are special to a shell. Other names must
// not be offered: any client can name a group, and some completion scripts expand what they get.
func isShellWord(name string) bool {
	return name == printable(name) && !strings.ContainsAny(name, " !\"#$&'()*;<>?[\\]^`{|}~")
}
