//go:build race

package logtest

// Stride thins out the exhaustive tests, which run on one goroutine and which the race detector
// makes ten times slower. make test also runs them in full without it.
const Stride = 11
