// Package security has real clients log in over TLS and SASL, and takes a cluster with every listener
// secured through failovers and a renewal of its certificates.
//
// The drivers named login in ../clients/drivers read a JSON list of attempts from standard input. For
// each they connect, write one record with the attempt's name to its topic, and print a line with
// that name, a tab, and "ok" or the client's error.
package security
