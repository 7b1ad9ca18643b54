package brokertest

import (
	"strings"
	"sync"
)

const keptLogLines = 200

// A recentLog keeps the last lines that the nodes have logged. Each Write is one line.
type recentLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *recentLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) == keptLogLines {
		l.lines = l.lines[1:]
	}
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *recentLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "")
}
