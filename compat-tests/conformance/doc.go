// Package conformance holds the cases that define Ottla's side of the Kafka protocol.
//
// A case knows only a broker's address. It sends raw requests at a pinned version, and runs
// unchanged on Ottla and on Apache Kafka, so a case that fails on Kafka has a wrong expectation.
// Where Ottla differs on purpose, the case states both answers with differs, and
// docs/internals/differences.md gives the reason.
//
//	go test -count=1 ./conformance                          # Ottla
//	COMPAT_BROKER=kafka-4.4 go test -count=1 ./conformance
//	COMPAT_BROKER=kafka-3.9 go test -count=1 ./conformance  # only the versions that Kafka 4 removed
//
// With -bootstrap and -controller the cases use a running node, which must have the settings in
// main_test.go and be expendable: they leave topics and groups behind.
package conformance
