package cli_test

import (
	"log/slog"
	"testing"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/format"
)

// startAtLevel1 runs a node on metadata that was bootstrapped as by the first release.
// Clusters with nodes of that release are in compat-tests/upgrade.
func startAtLevel1(t *testing.T) shell {
	t.Parallel()
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	settings := map[string]string{"log.dirs": dir, "listeners": "PLAINTEXT://127.0.0.1:0"}
	cfg, _, err := config.New(settings)
	check(t, err)
	store, err := controller.OpenStore(controller.StorePath(dir))
	check(t, err)
	founder, err := controller.Start(controller.Options{
		Config: cfg, Logger: logger, Store: store, FoundingLevel: format.Level1,
	})
	check(t, err)
	_, err = founder.Await(within(t), 1)
	check(t, err)
	check(t, founder.Close())

	b, err := broker.Start(within(t), broker.Options{Settings: settings, Logger: logger})
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return shellFor(t, b.Addr())
}

func TestUpgradeRaisesTheLevelOnce(t *testing.T) {
	sh := startAtLevel1(t)
	sh.ok("cluster upgrade --dry-run").shows("Would raise the format level from 1 to 2", "no way back")
	sh.ok("cluster upgrade --dry-run -o json").
		json(`{"dry_run": true, "status": "raised", "from": 1, "to": 2, "obstacles": []}`)
	sh.ok("cluster status").shows("Format level: 1")

	sh.ok("cluster upgrade").shows("Raised the format level from 1 to 2", "no way back")
	sh.ok("cluster status -o json").shows(`"format_level": 2`)
	sh.ok("cluster upgrade -o json").
		json(`{"dry_run": false, "status": "unchanged", "from": 2, "to": 2, "obstacles": []}`)
}

func TestANewClusterNeedsNoUpgrade(t *testing.T) {
	sh, _ := start(t)
	sh.ok("cluster upgrade").prints("The cluster is at format level 2, which is the highest.\n")
}
