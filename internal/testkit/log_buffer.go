package testkit

import (
	"strings"
	"sync"
)

// A LogBuffer collects log lines or the output of a process. It can be read while it is written.
type LogBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *LogBuffer) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *LogBuffer) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

// Count says how often part has been written.
func (j *LogBuffer) Count(part string) int { return strings.Count(j.String(), part) }
