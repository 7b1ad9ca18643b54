//go:build !race

package log

const stride = 1
