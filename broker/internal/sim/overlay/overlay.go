// Package overlay changes source files for one build, through the go command's -overlay flag. The
// files themselves stay as they are. The simulation uses it to plant bugs in the broker, and to
// make Go's scheduling deterministic.
package overlay

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// An Overlay holds the text that a build sees in place of each file, by absolute path.
type Overlay map[string]string

// Replace changes a piece of text, which must occur exactly once in the file.
func (o Overlay) Replace(path, old, new string) error {
	text, err := o.read(path)
	if err != nil {
		return err
	}
	if n := strings.Count(text, old); n != 1 {
		return fmt.Errorf("%q occurs %d times in %s, and must occur once", old, n, path)
	}
	o[path] = strings.Replace(text, old, new, 1)
	return nil
}

func (o Overlay) read(path string) (string, error) {
	if text, ok := o[path]; ok {
		return text, nil
	}
	text, err := os.ReadFile(path)
	return string(text), err
}

// Write stores the overlay in dir, and returns the flag that gives it to the go command.
func (o Overlay) Write(dir string) (flag string, err error) {
	replacements := map[string]string{}
	for path, text := range o {
		replacements[path] = filepath.Join(dir, fmt.Sprint(len(replacements), "-", filepath.Base(path)))
		if err := os.WriteFile(replacements[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	index, err := json.Marshal(struct{ Replace map[string]string }{replacements})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, index, 0o600)
}
