package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

//go:generate go test -run TestReferencePageIsCurrent . -rewrite

var rewrite = flag.Bool("rewrite", false, "rewrite docs/reference/commands.md")

const (
	referencePage = "../../docs/reference/commands.md"
	introduction  = `<!-- Generated from the commands' help texts: go generate ./cmd/ottla -->

# Commands

This page has the help text of every command. [The command line](cli.md) adds the exit codes,
the JSON output and the environment variables.

| Command | What it does |
|---|---|
`
)

func TestReferencePageIsCurrent(t *testing.T) {
	want := reference(t)
	if *rewrite {
		if err := os.WriteFile(referencePage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	if string(page) != want {
		t.Error("docs/reference/commands.md is out of date: run go generate ./cmd/ottla")
	}
}

func reference(t *testing.T) string {
	root := newRootCommand()
	shared := sharedFlags(t, root)
	var index, sections strings.Builder
	for _, cmd := range runnable(root) {
		path := cmd.CommandPath()
		if cmd != root {
			fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), cmd.Short)
		}
		fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s```\n", path, helpText(cmd))
		if cmd.Flag("bootstrap-server") != nil {
			sections.WriteString("\nIt also takes the [flags of all client commands](#flags-of-all-client-commands).\n")
		}
	}
	return introduction + index.String() +
		"\n## Flags of all client commands\n\n```text\n" + shared + "```\n" + sections.String()
}

// runnable returns the root and every command below it, except those that only group others.
func runnable(cmd *cobra.Command) (found []*cobra.Command) {
	if !cmd.HasParent() || !cmd.HasSubCommands() {
		found = append(found, cmd)
	}
	for _, child := range cmd.Commands() {
		found = append(found, runnable(child)...)
	}
	return found
}

// sharedFlags describes the flags that every client command has.
func sharedFlags(t *testing.T, root *cobra.Command) string {
	client, _, err := root.Find([]string{"topic"})
	if err != nil {
		t.Fatal(err)
	}
	return client.PersistentFlags().FlagUsages()
}

// helpText is like the output of --help, without the flags that all client commands share.
func helpText(cmd *cobra.Command) string {
	description, flags := cmd.Long, cmd.LocalNonPersistentFlags()
	if description == "" {
		description = cmd.Short + "."
	}
	if cmd.Flag("bootstrap-server") == nil {
		flags.AddFlagSet(cmd.PersistentFlags())
		flags.AddFlagSet(cmd.InheritedFlags())
	}
	text := fmt.Sprintf("%s\n\nUsage:\n  %s\n", strings.TrimSpace(description), cmd.UseLine())
	if cmd.HasExample() {
		text += "\nExamples:\n" + cmd.Example + "\n"
	}
	if flags.HasAvailableFlags() {
		text += "\nFlags:\n" + flags.FlagUsages()
	}
	return text
}
