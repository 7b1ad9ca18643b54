//go:build race

package socket

// The detector learns only from package net's calls that a reply comes after its request. Without
// them it would report races in tests that embed a broker.
const raceDetector = true
