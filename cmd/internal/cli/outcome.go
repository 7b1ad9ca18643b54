package cli

import (
	"errors"
	"fmt"
	"slices"
)

var errAbsent = failf(exitNotFound, "it does not exist")

// outcomes is the output of a command that does one thing to each of several names.
type outcomes struct {
	DryRun  bool      `json:"dry_run"`
	Results []outcome `json:"results"`

	kind string // topic, group or user
	errs []error
}

type outcome struct {
	Name   string `json:"name"`
	Status string `json:"status"` // created, altered, deleted, undeleted, purged, unchanged or failed
	Detail string `json:"detail,omitempty"`

	*topicUsers // of a topic that a dry run would delete
}

func (o *outcomes) add(name, status, detail string) {
	o.Results = append(o.Results, outcome{Name: name, Status: status, Detail: detail})
}

func (o *outcomes) fail(name string, err error) {
	if exitCodeFor(err) == exitNotFound {
		err = errAbsent
	}
	o.add(name, "failed", err.Error())
	o.errs = append(o.errs, fmt.Errorf("%s %q: %w", o.kind, name, err))
}

// record adds a failure if err is set, and otherwise a success with the given status.
func (o *outcomes) record(name, status, detail string, err error) {
	if err != nil {
		o.fail(name, err)
	} else {
		o.add(name, status, detail)
	}
}

func (o *outcomes) done() (output, error) { return o, errors.Join(o.errs...) }

// render leaves out the failures, because the command's error message lists them.
func (o *outcomes) render(p *page) {
	var lines *table
	for _, r := range o.Results {
		line := fmt.Sprintf("%s %s %s", verbFor(r.Status, o.DryRun), o.kind, r.Name)
		if r.Detail != "" {
			line += " (" + r.Detail + ")"
		}
		if r.Status != "failed" {
			if lines == nil {
				lines = p.fields()
			}
			lines.row(line + ".")
		}
		if r.topicUsers != nil {
			for _, user := range r.lines() {
				lines.row(user)
			}
		}
	}
}

func verbFor(status string, dryRun bool) string {
	verbs := map[string][2]string{
		"created": {"Created", "Would create"}, "altered": {"Altered", "Would alter"},
		"deleted": {"Deleted", "Would delete"}, "unchanged": {"Skipped", "Would skip"},
		"drained": {"Drained", "Would drain"}, "cancelled": {"Cancelled", "Would cancel"},
		"enabled": {"Enabled", "Would enable"}, "disabled": {"Disabled", "Would disable"},
		"unpinned": {"Unpinned", "Would unpin"}, "undeleted": {"Undeleted", "Would undelete"},
		"purged": {"Purged", "Would purge"},
	}[status]
	if dryRun {
		return verbs[1]
	}
	return verbs[0]
}

// distinct sorts names and drops repeats, which a broker would refuse.
func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
