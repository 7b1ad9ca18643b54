package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

func newClusterUpgrade(a *app) *cobra.Command {
	var u upgrade
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Raise the cluster's format level, once every node runs the new release",
		Long: `Raise the cluster's format level, once every node runs the new release.

Until then the nodes write only what the release before can read, and any of them can go back to it.
There is no way back afterwards: the level cannot be lowered, and an older release refuses to start.
The level is not raised while any node that the cluster knows, running or not, is too old for it.`,
		Example: `  ottla cluster upgrade --dry-run
  ottla cluster upgrade`,
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(u.run),
	}
	cmd.Flags().BoolVar(&u.DryRun, "dry-run", false, "show the level and what holds it back, and change nothing")
	return cmd
}

// An upgrade is what "ottla cluster upgrade" did, or would do.
type upgrade struct {
	DryRun bool         `json:"dry_run"`
	Status string       `json:"status"` // raised, unchanged or refused
	From   format.Level `json:"from"`
	To     format.Level `json:"to"`
	// Obstacles are the controller's reasons for a refusal, one for each node and role.
	Obstacles []string `json:"obstacles"`
}

var errNoFormatLevel = errors.New("the cluster has no format level, so it does not run Ottla")

func (u *upgrade) run(ctx context.Context, s *clientSession, _ []string) (output, error) {
	current, supported, err := s.formatLevel(ctx)
	if err != nil {
		return nil, err
	}
	// The broker that answered may be the one that is too old, or be newer than this program.
	u.From, u.To, u.Obstacles = current, max(supported, format.MaxLevel), []string{}
	if u.From >= u.To {
		u.Status = "unchanged"
		return u, nil
	}
	const upgradeOnly = 1
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.TimeoutMillis, req.ValidateOnly = int32(min(s.timeout, time.Hour).Milliseconds()), u.DryRun
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: metadata.LevelFeature, MaxVersionLevel: int16(u.To), UpgradeType: upgradeOnly},
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	switch resp.ErrorCode {
	case 0:
		u.Status = "raised"
		return u, nil
	case kerr.InvalidUpdateVersion.Code:
		u.Status, u.Obstacles = "refused", obstaclesIn(orEmpty(resp.ErrorMessage))
		return u, fmt.Errorf("not every node supports format level %d: restart those that do not on "+
			"the new release, or unregister those that are gone for good", u.To)
	}
	return nil, brokerErrorOf(resp.ErrorCode, resp.ErrorMessage)
}

// obstaclesIn splits the message of an INVALID_UPDATE_VERSION error into the controller's reasons. It
// drops the first sentence, which only says that the update is invalid.
func obstaclesIn(message string) []string {
	if _, reasons, found := strings.Cut(message, metadata.LevelFeature+". "); found {
		message = reasons
	}
	return strings.Split(message, "; ")
}

// formatLevel asks one broker for the cluster's level, and for the highest that it supports itself.
func (s *clientSession) formatLevel(ctx context.Context) (current, supported format.Level, err error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = clientID, "1"
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return 0, 0, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return 0, 0, err
	}
	for _, feature := range resp.FinalizedFeatures {
		if feature.Name == metadata.LevelFeature {
			current = format.Level(feature.MaxVersionLevel)
		}
	}
	for _, feature := range resp.SupportedFeatures {
		if feature.Name == metadata.LevelFeature {
			supported = format.Level(feature.MaxVersion)
		}
	}
	if current == 0 {
		return 0, 0, errNoFormatLevel
	}
	return current, supported, nil
}

func (u *upgrade) render(p *page) {
	switch {
	case u.Status == "unchanged":
		p.line("The cluster is at format level %d, which is the highest.", u.From)
	case u.Status == "refused":
		p.line("The cluster is at format level %d, and cannot be raised to %d yet.", u.From, u.To)
		t := p.table("HELD BACK BY")
		for _, obstacle := range u.Obstacles {
			t.row(obstacle)
		}
	case u.DryRun:
		p.line("Would raise the format level from %d to %d. There would be no way back to an older release.",
			u.From, u.To)
	default:
		p.line("Raised the format level from %d to %d. There is no way back to an older release.",
			u.From, u.To)
	}
}
