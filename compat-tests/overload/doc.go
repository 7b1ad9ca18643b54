// Package overload has one broker face many kinds of bad client at once, on loopback, and checks
// its memory and its service to a good one.
package overload
