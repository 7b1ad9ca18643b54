// Package guides types the shell blocks of the pages in docs/guides into bash, against real nodes,
// and checks what they do.
//
// A scenario sets a scene, types blocks, and does what the text between them tells the reader to do,
// such as stopping a node. It changes nothing in a block but the ports. A page's test fails if one
// of its blocks was not typed by any scenario, unless [notTyped] lists that block.
package guides

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// scenarios returns the scenarios of a page by name. Each gets a terminal in an empty directory.
func scenarios(page string) map[string]func(*terminal) {
	return map[string]map[string]func(*terminal){
		"first-steps": {"all": takeFirstSteps},
		"cluster":     {"form and change": formAndChangeACluster, "grow a single node": growASingleNode},
		"security":    {"all": secureACluster},
		"monitoring":  {"all": scrapeANode},
		"upgrades":    {"all": upgradeFromTheFirstRelease},
		"replacing":   {"disk": replaceADisk, "dead node": retireADeadNode},
		"troubleshooting": {
			"wrong address":       findAWrongAddress,
			"rebalance":           explainARebalance,
			"free space":          freeSpace,
			"undelete":            undeleteATopic,
			"no leader":           electAReplicaThatIsBehind,
			"missing log":         acceptAMissingLog,
			"damaged log":         repairTheOnlyCopy,
			"older log":           electTheOlderLog,
			"partial copy":        electThePartialCopy,
			"stray directory":     readAStrayDirectory,
			"lost quorum":         recoverALostQuorum,
			"restore a node":      restoreOneNode,
			"restore a cluster":   restoreTheCluster,
			"hanging transaction": abortTransactions,
			"profiles":            fetchProfiles,
		},
	}[page]
}

// An exception is a block that no scenario types. It is identified by a part of its text.
type exception struct {
	text string
	// typedBy is the test file that types the block instead. If it is empty, no test does.
	typedBy string
}

func notTyped(page string) []exception {
	return map[string][]exception{
		"deployment": {
			{text: "systemctl enable"}, // needs a running systemd, and changes the machine
			{text: "docker build"},     // needs Docker
		},
		"go-tests": {{text: "go mod edit", typedBy: "compat-tests/deploy/install_test.go"}},
	}[page]
}

func TestGuides(t *testing.T) {
	files, err := filepath.Glob(inRepository(t, "docs/guides/*.md"))
	if len(files) == 0 {
		t.Fatalf("found no guides: %v", err)
	}
	tools := installTools(t)
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".md")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			blocks, err := shellBlocks(read(t, file))
			drive.Must(t, err)
			p := &page{blocks: blocks}
			t.Cleanup(func() { wantAllTyped(t, p, notTyped(name)) }) // runs after the scenarios
			for title, scenario := range scenarios(name) {
				t.Run(title, func(t *testing.T) {
					t.Parallel()
					scenario(newTerminal(t, p, tools))
				})
			}
		})
	}
}

func wantAllTyped(t *testing.T, p *page, exceptions []exception) {
	onlySomeScenarios := strings.Count(flag.Lookup("test.run").Value.String(), "/") > 1
	if t.Failed() || onlySomeScenarios {
		return
	}
	for _, e := range exceptions {
		p.take(t, e.text)
		if e.typedBy != "" {
			wantAll(t, read(t, inRepository(t, e.typedBy)), `"`+e.text+`"`)
		}
	}
	for _, b := range p.blocks {
		if !b.taken.Load() {
			t.Errorf("no scenario types the block at line %d:\n%s", b.line, b.text)
		}
	}
}
