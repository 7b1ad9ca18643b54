package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/store"
)

func newRecoverCommand() *cobra.Command {
	var node nodeFlags
	var apply bool
	var printResult func(controller.Recovery, bool) error
	cmd := &cobra.Command{
		Use:   "recover-quorum [FILE]",
		Short: "Make a stopped controller the only voter, after a majority is lost for good",
		Long: `Make a stopped controller the only voter, after a majority is lost for good.

Stop every surviving controller and run this on each, with the settings that it runs with.
It changes nothing and reports how far that node's metadata goes. Then run it with --apply
on one node only: the one with the highest term, or among those the highest index.

Metadata changes that only the lost voters had are gone afterwards. A replicated partition
has no leader until each of its brokers has started again, even empty, or is unregistered.`,
		Example: "  ottla recover-quorum server.properties --output json\n  ottla recover-quorum server.properties --apply",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, _, err := node.load(cmd, args)
			if err != nil {
				return err
			}
			cfg, _, err := config.New(settings)
			if err != nil {
				return err
			}
			recovery, err := recoverQuorum(cfg, apply)
			if err != nil {
				return err
			}
			return printResult(recovery, apply)
		},
	}
	node.register(cmd)
	printResult = cli.RecoveryPrinter(cmd)
	cmd.Flags().BoolVar(&apply, "apply", false, "make the change, rather than only report")
	return cmd
}

func recoverQuorum(cfg *config.Config, apply bool) (recovery controller.Recovery, err error) {
	// Check that the store exists, because opening it would create it and its directory.
	path := controller.StorePath(cfg.MetadataDir)
	if _, err := os.Stat(path); err != nil {
		return recovery, fmt.Errorf("%q holds no controller's metadata: give the node's settings file "+
			"or its --data-dir (%w)", cfg.MetadataDir, err)
	}
	// Locking the directory fails if the node is running, and keeps the node from starting meanwhile.
	dirs, err := store.OpenDirs(vfs.OS(), []string{cfg.MetadataDir}, cfg.NodeID)
	if err != nil {
		return recovery, err
	}
	defer func() { err = errors.Join(err, dirs.Close()) }()
	store, err := controller.OpenStore(path)
	if err != nil {
		return recovery, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	return controller.Recover(cfg, store, apply)
}
