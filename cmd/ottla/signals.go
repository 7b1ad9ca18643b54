package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
	"time"
)

// stopOnSignal returns a context that ends when the process is asked to stop.
func stopOnSignal() context.Context {
	// The broker must not die when the pipe that it logs to is closed.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		awaitSecondSignal(signals, stop)
		fail(errors.New("stopped at once by a second signal; the next start will recover the logs"))
	}()
	// A terminal that closes can send several hangups, so none counts as a second signal. Under nohup(1)
	// they stay ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		go func() {
			<-hangups
			stop()
		}()
	}
	return ctx
}

// duplicateWindow is how long after the first signal another one counts as its duplicate. Wrappers such as
// timeout(1) signal both the process and its group, so one request to stop can arrive twice.
const duplicateWindow = 200 * time.Millisecond

// awaitSecondSignal calls stop at the first signal, and returns at the next one that is not a duplicate.
func awaitSecondSignal(signals <-chan os.Signal, stop func()) {
	<-signals
	first := time.Now()
	stop()
	for range signals {
		if time.Since(first) >= duplicateWindow {
			return
		}
	}
}

// printStacksOnQuit makes SIGQUIT harmless, as it is to a JVM. Kafka's operators send it for a
// thread dump, and Go would exit after one.
func printStacksOnQuit(out io.Writer) {
	quits := make(chan os.Signal, 1)
	signal.Notify(quits, syscall.SIGQUIT)
	go func() {
		const asInAPanic = 2
		for range quits {
			_ = pprof.Lookup("goroutine").WriteTo(out, asInAPanic) // there is nowhere else to report to
		}
	}()
}
