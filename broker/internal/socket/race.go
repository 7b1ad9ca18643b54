//go:build race

package socket

// raceDetector turns [Quiet] off. The detector learns only from package net's own calls that a reply
// happens after its request. Without them it would report false races in tests that embed a broker.
const raceDetector = true
