package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/config"
)

// nodeFlags say where one node's settings come from.
type nodeFlags struct {
	config.Sources
}

func (f *nodeFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.File, "config", "c", "",
		"read settings from `FILE`: properties, YAML, TOML or JSON")
	cmd.Flags().StringVar(&f.DataDir, "data-dir", "", "keep the data in `DIR` (default ./data)")
	registerOverrides(cmd, &f.Overrides)
}

func registerOverrides(cmd *cobra.Command, overrides *[]string) {
	// Not a StringSlice, which would split a list of listeners at its commas.
	cmd.Flags().StringArrayVar(overrides, "override", nil,
		"set a Kafka property, as `name=value`; may be repeated")
}

// load returns the settings that the flags, the file among args and the environment give.
func (f *nodeFlags) load(cmd *cobra.Command, args []string) (map[string]string, []string, error) {
	// An unset shell variable must not quietly select the default, and with it other data.
	for _, name := range []string{"config", "data-dir", "listen", "metrics-listen"} {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return nil, nil, fmt.Errorf("--%s is empty: give it a value or leave it out", name)
		}
	}
	for _, arg := range args {
		if err := checkFileArgument(cmd, arg); err != nil {
			return nil, nil, err
		}
		if f.File != "" {
			return nil, nil, errors.New("there is more than one settings file: give just one")
		}
		f.File = arg
	}
	return config.Load(f.Sources)
}

// checkFileArgument refuses an argument that names no file and looks like a setting or a misspelt command.
func checkFileArgument(cmd *cobra.Command, arg string) error {
	if _, err := os.Stat(arg); err == nil {
		return nil
	}
	if arg == "" {
		return errors.New("the name of the settings file is empty")
	}
	if name, _, found := strings.Cut(arg, "="); found { // do not print the value, which may be a secret
		return fmt.Errorf("each setting needs its own flag: --override %s=VALUE", name)
	}
	if commands := cmd.SuggestionsFor(arg); len(commands) > 0 {
		return fmt.Errorf("%q is neither a command nor a file; did you mean %s?", arg, commands[0])
	}
	return nil
}

type logFlags struct {
	level, format string
}

func (f *logFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.level, "log-level", "info",
		"log from this `LEVEL` up: debug, info, warn or error")
	cmd.Flags().StringVar(&f.format, "log-format", "text", "log in this `FORMAT`: text or json")
}

func (f *logFlags) logger(cmd *cobra.Command) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(f.level)) != nil {
		return nil, fmt.Errorf("--log-level is %q but must be debug, info, warn or error", f.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(f.format) {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q but must be text or json", f.format)
}
