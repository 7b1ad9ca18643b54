//go:build !race

package logtest

const Stride = 1
