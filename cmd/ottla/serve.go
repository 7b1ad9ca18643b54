package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/broker"
)

func newServeCommand() *cobra.Command {
	var node nodeFlags
	var logs logFlags
	cmd := &cobra.Command{
		Use:     "serve [FILE]",
		Short:   "Run a node (the default command)",
		Example: "  ottla serve server.properties\n  ottla serve --listen :9092 --data-dir /var/lib/ottla --log-format json",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			logger, err := logs.logger(cmd)
			if err != nil {
				return err
			}
			settings, warnings, err := node.load(cmd, args)
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				logger.Warn(warning)
			}
			return serve(cmd, broker.Options{Settings: settings, Logger: logger})
		},
	}
	node.register(cmd)
	logs.register(cmd)
	cmd.Flags().StringVar(&node.Listen, "listen", "",
		"serve clients on `HOST:PORT` (default localhost:9092)")
	cmd.Flags().StringVar(&node.MetricsListen, "metrics-listen", "",
		"serve metrics and health checks on `HOST:PORT`, or off (default port 9644)")
	return cmd
}

// serve runs the nodes until the command is interrupted or one of them fails. They start concurrently,
// because none becomes ready before a majority of the voters is up.
func serve(cmd *cobra.Command, nodes ...broker.Options) error {
	printStacksOnQuit(cmd.ErrOrStderr())
	fitMemory(nodes)
	addProcessorsForJournals(nodes)
	group, ctx := errgroup.WithContext(cmd.Context())
	addresses := make([]chan string, len(nodes))
	for i, options := range nodes {
		addresses[i] = make(chan string, 1)
		group.Go(func() error {
			err := runNode(ctx, options, addresses[i])
			if err != nil && len(nodes) > 1 {
				return fmt.Errorf("broker %d: %w", i+1, err)
			}
			return err
		})
	}
	var ready []string
	for _, address := range addresses {
		select {
		case a := <-address:
			ready = append(ready, a)
		case <-ctx.Done():
			return group.Wait()
		}
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Ottla is ready on", strings.Join(ready, ","))
	return group.Wait()
}

func runNode(ctx context.Context, options broker.Options, address chan<- string) error {
	if err := checkSandbox(options.Settings); err != nil {
		return err
	}
	b, err := broker.Start(ctx, options)
	if errors.Is(err, context.Canceled) {
		return nil // asked to stop while it waited for the quorum
	} else if errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("%w; %s", err, readOnlyAdvice)
	} else if err != nil {
		return err
	}
	address <- b.Addr()
	select {
	case <-ctx.Done():
	case <-b.Done():
	}
	return b.Close()
}
