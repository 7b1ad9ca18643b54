// Package docs_test checks the manual: its links, the pages that source files mention, and its length.
package docs_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// maxWords is the limit for the guides and the reference together, without the generated pages.
// What does not fit belongs in the internals.
const maxWords = 16_000

// generatedMark begins the first line of a generated page.
const generatedMark = "<!-- Generated "

func repository() fs.FS { return os.DirFS("..") }

func TestEveryRelativeLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, problem := range brokenLinks(t, repository()) {
		t.Error(problem)
	}
}

func TestEveryPageThatASourceFileMentionsExists(t *testing.T) {
	for _, problem := range brokenMentions(t, repository()) {
		t.Error(problem)
	}
}

func TestTheGuidesAndTheReferenceStayShort(t *testing.T) {
	root := repository()
	var total int
	for _, name := range files(t, root) {
		counted := strings.HasPrefix(name, "docs/guides/") || strings.HasPrefix(name, "docs/reference/")
		if !counted || path.Ext(name) != ".md" {
			continue
		}
		if page := read(t, root, name); !bytes.HasPrefix(page, []byte(generatedMark)) {
			words := len(bytes.Fields(page))
			t.Logf("%5d %s", words, name)
			total += words
		}
	}
	t.Logf("%5d in all", total)
	if total == 0 || total >= maxWords {
		t.Errorf("the guides and the reference have %d words, and must stay under %d", total, maxWords)
	}
}

func TestTheChecksFindWhatIsBroken(t *testing.T) {
	root := fstest.MapFS{
		"manual/a.md": {Data: []byte("# The `a.b_c` file, again\n\n## Twice\n\n## Twice\n\n" +
			"[ok](#the-ab_c-file-again) [ok](#twice-1) [ok](../main.go) [ok](https://example.com/x.md)\n\n" +
			"`[code](no.md)`\n\n| A |\n|---|\n| [bad](#twice-2) |\n\n![bad](gone.svg) [bad](../../above.md)\n")},
		"README.md": {Data: []byte("[ok](manual/a.md#twice) [ok](manual/) [bad](manual/a.md#thrice)\n")},
		// The path is in two parts so that the check of this repository does not find it here.
		"main.go": {Data: []byte("// See docs" + "/gone.md.\n")},
	}
	problems := slices.Concat(brokenLinks(t, root), brokenMentions(t, root))
	want := []string{"#thrice", "#twice-2", "gone.svg", "above.md", "gone.md"}
	if !slices.EqualFunc(problems, want, strings.Contains) {
		t.Errorf("got %q, want one problem for each of %q", problems, want)
	}
}

// brokenLinks describes each relative link in a Markdown file that leads nowhere.
func brokenLinks(t *testing.T, root fs.FS) (problems []string) {
	for _, name := range files(t, root) {
		if path.Ext(name) != ".md" {
			continue
		}
		for _, link := range parse(read(t, root, name)).links {
			if err := follow(root, name, link); err != nil {
				problems = append(problems, fmt.Sprintf("%s links to %s: %v", name, link, err))
			}
		}
	}
	return problems
}

// brokenMentions describes each page under docs that a source file names and that does not exist.
func brokenMentions(t *testing.T, root fs.FS) (problems []string) {
	mention := regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
	for _, name := range files(t, root) {
		isSource := slices.Contains([]string{".go", ".proto", ".py", ".yml", ".yaml"}, path.Ext(name)) ||
			name == "Makefile" || name == "Dockerfile" || strings.HasPrefix(name, "config/deploy/")
		if !isSource {
			continue
		}
		for _, page := range mention.FindAll(read(t, root, name), -1) {
			if err := follow(root, ".", string(page)); err != nil {
				problems = append(problems, fmt.Sprintf("%s mentions %s: %v", name, page, err))
			}
		}
	}
	return problems
}

// follow checks a link in the file named from. It accepts any link to another site.
func follow(root fs.FS, from, link string) error {
	target, err := url.Parse(link)
	if err != nil || target.IsAbs() {
		return err
	}
	name := from
	if target.Path != "" {
		name = path.Join(path.Dir(from), target.Path)
	}
	if target.Fragment == "" || path.Ext(name) != ".md" {
		_, err := fs.Stat(root, name)
		return err
	}
	source, err := fs.ReadFile(root, name)
	if err != nil {
		return err
	}
	if !slices.Contains(parse(source).anchors, target.Fragment) {
		return fmt.Errorf("%s has no such heading", name)
	}
	return nil
}

// A page is what the checks need from a Markdown file.
type page struct {
	links   []string // of links and images
	anchors []string // one for each heading
}

func parse(source []byte) (p page) {
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	seen := map[string]int{}
	visit(document, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			anchor := anchorOf(node, source)
			if earlier := seen[anchor]; earlier > 0 {
				p.anchors = append(p.anchors, fmt.Sprintf("%s-%d", anchor, earlier))
			} else {
				p.anchors = append(p.anchors, anchor)
			}
			seen[anchor]++
		}
	})
	return p
}

// anchorOf follows GitHub's rule, which keeps underscores. Goldmark's own ids replace them.
func anchorOf(heading *ast.Heading, source []byte) string {
	var title []byte
	visit(heading, func(node ast.Node) {
		if words, ok := node.(*ast.Text); ok {
			title = append(title, words.Value(source)...)
		}
	})
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-', r == '_', unicode.IsLetter(r), unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, string(title))
}

// visit calls f for a node and for every node below it, in the order of the text.
func visit(node ast.Node, f func(ast.Node)) {
	f(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		visit(child, f)
	}
}

// files lists the repository's files, without what builds, tools and running nodes leave in it.
func files(t *testing.T, root fs.FS) (names []string) {
	t.Helper()
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			names = append(names, name)
		case slices.Contains([]string{".git", "bin", "dist", "data", "data-dev"}, name), entry.Name() == "node_modules":
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func read(t *testing.T, root fs.FS, name string) []byte {
	t.Helper()
	data, err := fs.ReadFile(root, name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
