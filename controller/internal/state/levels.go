package state

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

func (v View) checkNode(role string, id int32, levels metadata.Levels) error {
	switch level := v.Image.Level(); {
	case level == 0:
		return refusal.New(kerr.NotController, "the cluster is not founded yet")
	case id < 0:
		return refusal.New(kerr.InvalidRegistration, "%s id %d is negative", role, id)
	case !levels.Contains(level):
		return refusal.New(kerr.UnsupportedVersion, "%s %d supports %s %d to %d, but the cluster is at %d; "+
			"run a release of Ottla that supports it",
			role, id, metadata.LevelFeature, levels.Min, levels.Max, level)
	}
	return nil
}

// RegisterController records a controller's address and supported format levels, if they have changed.
func (v View) RegisterController(c metadata.Controller) (Decision, error) {
	if err := v.checkNode("controller", c.ID, c.Levels); err != nil {
		return Decision{}, err
	}
	d := v.draft()
	if old := v.Image.Controller(c.ID); old == nil || *old != c {
		d.add(&metadata.PutController{Controller: c})
	}
	return d.Decision, nil
}

// unregisterController serves key 94, v0. It leaves Raft's membership as it is.
func (d *draft) unregisterController(req *kmsg.UnregisterControllerRequest) kmsg.Response {
	switch id := req.ControllerID; {
	case id == d.Config.NodeID:
		return errorResponse(req, refusal.New(kerr.InvalidRequest,
			"Controller cannot unregister itself while it is active."))
	case d.Image.Controller(id) == nil:
		return errorResponse(req, refusal.New(kerr.ControllerIDNotRegistered,
			"Controller ID %d is not currently registered.", id))
	}
	d.add(&metadata.RemoveController{ID: req.ControllerID})
	return req.ResponseKind()
}

// The upgrade types of UpdateFeatures.
const (
	upgrade         = 1
	safeDowngrade   = 2
	unsafeDowngrade = 3
)

// updateFeatures serves key 57, v0-2. The only feature that can change is the cluster's level.
// One bad update fails them all.
func (d *draft) updateFeatures(req *kmsg.UpdateFeaturesRequest) (Decision, kmsg.Response) {
	resp := req.ResponseKind().(*kmsg.UpdateFeaturesResponse)
	for _, update := range req.FeatureUpdates {
		if req.Version == 0 {
			update.UpgradeType = upgrade
			if update.AllowDowngrade {
				update.UpgradeType = safeDowngrade
			}
		}
		if obstacle := d.obstacleTo(update); obstacle != "" {
			return Decision{}, errorResponse(req, refusal.New(kerr.InvalidUpdateVersion,
				"The update failed for all features since the following feature had an error: "+
					"Invalid update version %d for feature %s. %s",
				update.MaxVersionLevel, update.Feature, obstacle))
		}
		level := format.Level(update.MaxVersionLevel)
		if update.Feature == metadata.LevelFeature && level > d.Image.Level() {
			d.add(&metadata.SetLevel{Level: level})
		}
		resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	return d.decided(req.ValidateOnly), resp
}

// obstacleTo says why an update cannot be made, or returns "".
func (d *draft) obstacleTo(update kmsg.UpdateFeaturesRequestFeatureUpdate) string {
	level, current := format.Level(update.MaxVersionLevel), d.Image.Level()
	fixed, isFixed := metadata.FixedLevel(update.Feature)
	switch {
	case update.UpgradeType < upgrade || update.UpgradeType > unsafeDowngrade:
		return "The controller does not support the given upgrade type."
	case level < 0:
		return "A feature version cannot be less than 0."
	case isFixed && update.MaxVersionLevel == fixed:
		return ""
	case isFixed:
		return fmt.Sprintf("Local controller %d only supports version %d, under which clients of "+
			"the older protocols are served too.", d.Config.NodeID, fixed)
	case update.Feature != metadata.LevelFeature && level == 0:
		return fmt.Sprintf("Feature %s not found.", update.Feature)
	case update.Feature != metadata.LevelFeature:
		return fmt.Sprintf("Local controller %d does not support this feature.", d.Config.NodeID)
	case level < current:
		return "Can't downgrade the version of this feature."
	case level > current && update.UpgradeType != upgrade:
		return "Can't downgrade to a newer version."
	}
	return strings.Join(d.nodesNotSupporting(level), "; ")
}

// nodesNotSupporting describes every node that may not support level. Fenced brokers count too: after the
// upgrade such a broker could not start again, and its replicas would be lost.
func (d *draft) nodesNotSupporting(level format.Level) []string {
	var all []string
	check := func(role string, id int32, levels metadata.Levels) {
		if !levels.Contains(level) {
			all = append(all, fmt.Sprintf("%s %d only supports versions %d-%d", role, id, levels.Min, levels.Max))
		}
	}
	for _, b := range d.Image.Brokers() {
		check("Broker", b.ID, b.Levels)
	}
	for _, c := range d.Image.Controllers() {
		check("Controller", c.ID, c.Levels)
	}
	for _, id := range slices.Sorted(slices.Values(d.Voters)) {
		if d.Image.Controller(id) == nil {
			all = append(all, fmt.Sprintf("Controller %d has not registered, and may not support this feature", id))
		}
	}
	return all
}
