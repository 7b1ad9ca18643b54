package guides

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// A block is the text of a code block that is marked as sh.
type block struct {
	line  int
	text  string
	taken atomic.Bool
}

// A page is the shell blocks of one guide. Its scenarios share it, and run in parallel.
type page struct{ blocks []*block }

// take returns the block that is exactly text, or else the only block that contains text, and
// notes that the block is accounted for.
func (p *page) take(t *testing.T, text string) string {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(p.blocks), func(b *block) bool { return b.text != text })
	if len(found) == 0 {
		found = slices.DeleteFunc(slices.Clone(p.blocks), func(b *block) bool { return !strings.Contains(b.text, text) })
	}
	if len(found) != 1 {
		t.Fatalf("%d blocks of the page have %q, want one", len(found), text)
	}
	found[0].taken.Store(true)
	return found[0].text
}

// shellBlocks returns the sh blocks of a Markdown page, without the indentation that a list gives
// them. It rejects every other way to write commands as a block, since no test would run those.
func shellBlocks(markdown string) ([]*block, error) {
	var blocks []*block
	lines := strings.Split(markdown, "\n")
	for i := 0; i < len(lines); i++ {
		content := strings.TrimLeft(lines[i], " \t")
		indent := strings.TrimSuffix(lines[i], content)
		if !strings.Contains(content, "```") && !strings.Contains(content, "~~~") {
			if i > 0 && lines[i-1] == "" && (len(indent) >= 4 || strings.Contains(indent, "\t")) {
				return nil, fmt.Errorf("line %d begins an indented block: mark it with ```sh", i+1)
			}
			continue
		}
		if !slices.Contains([]string{"```sh", "```go", "```properties", "```text"}, content) {
			return nil, fmt.Errorf("line %d: mark a block as sh, go, properties or text", i+1)
		}
		length := slices.Index(lines[i+1:], indent+"```")
		if length < 0 {
			return nil, errors.New("the last block has no end")
		}
		if content == "```sh" {
			var text []string
			for _, line := range lines[i+1 : i+1+length] {
				text = append(text, strings.TrimPrefix(line, indent))
			}
			blocks = append(blocks, &block{line: i + 1, text: strings.Join(text, "\n")})
		}
		i += length + 1
	}
	return blocks, nil
}

func TestNoBlockOfCommandsIsOverlooked(t *testing.T) {
	blocks, err := shellBlocks("```go\nx\n```\n1. A step:\n\n   ```sh\n   a \\\n     b\n   ```\n")
	drive.Must(t, err)
	if len(blocks) != 1 || blocks[0].text != "a \\\n  b" {
		t.Errorf("the blocks are %v", blocks)
	}
	for _, markdown := range []string{
		"```\na\n```", "```bash\na\n```", "```console\n$ a\n```", "~~~sh\na\n~~~", "> ```sh\n> a\n> ```",
		"Run:\n\n    a", "```sh\na",
	} {
		if _, err := shellBlocks(markdown); err == nil {
			t.Errorf("%q was accepted", markdown)
		}
	}
}
