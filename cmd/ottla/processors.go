package main

import (
	"os"
	"runtime"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/config"
)

// addProcessorsForJournals raises GOMAXPROCS by one for each log directory, unless the operator has set it.
//
// A goroutine keeps its processor through a short system call, even one that only waits for the disk. A busy
// journal makes such calls all the time, so without this it would leave one core idle.
func addProcessorsForJournals(nodes []broker.Options) {
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	journals := 0
	for _, node := range nodes {
		if cfg, _, err := config.New(node.Settings); err == nil { // broker.Start reports invalid settings
			journals += len(cfg.LogDirs)
		}
	}
	cores := runtime.GOMAXPROCS(0)
	runtime.GOMAXPROCS(cores + min(journals, cores))
}
