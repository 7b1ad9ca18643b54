package main

import (
	"errors"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/config"
)

const budgetSetting = "ottla.request.memory.bytes"

// fitMemory fits Go's garbage collector and the nodes' budgets for requests to the memory limit of the
// process's container. It keeps any value that the operator has set.
//
// The collector's settings apply to the whole process, so they are made here and not in package broker.
func fitMemory(nodes []broker.Options) {
	logger := nodes[0].Logger
	if limit, limited := containerMemory(logger); limited {
		fitContainer(limit, nodes)
		logger.Info("fitting into the container's memory", "limit", limit, "go_limit", debug.SetMemoryLimit(-1))
	}
	if os.Getenv("GOGC") == "" {
		(&pacer{ceiling: debug.SetMemoryLimit(-1)}).pace()
	}
}

func fitContainer(limit int64, nodes []broker.Options) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 5 * 4) // sockets and the page cache also count against the limit
	}
	budget := max(config.MinRequestMemoryBytes, limit/4/int64(len(nodes)))
	for _, node := range nodes {
		if _, chosen := node.Settings[budgetSetting]; !chosen && budget < config.DefaultRequestMemoryBytes {
			node.Settings[budgetSetting] = strconv.FormatInt(budget, 10)
		}
	}
}

func containerMemory(logger *slog.Logger) (bytes int64, limited bool) {
	limit, err := memlimit.FromCgroup()
	switch {
	case err == nil:
		return int64(min(limit, math.MaxInt64)), true
	case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup),
		errors.Is(err, memlimit.ErrCgroupsNotSupported), errors.Is(err, os.ErrNotExist):
	default:
		logger.Warn("cannot read the container's memory limit; if there is one, set GOMEMLIMIT and "+budgetSetting, "err", err)
	}
	return 0, false
}
