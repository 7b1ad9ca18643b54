package sim

import (
	"fmt"
	"strings"
)

// An event is something that runs count, to show that a fault really reached the broker, or that a check
// had something to look at.
type event string

const (
	faultsInjected             event = "faults"
	crashesInOperation         event = "crashes between two file operations"
	dirsWiped                  event = "directories wiped beside another"
	slowReads                  event = "slow reads"
	slowWrites                 event = "slow writes"
	hungReads                  event = "hung reads"
	hungWrites                 event = "hung writes"
	ioErrors                   event = "I/O errors"
	ioErrorsInOneDir           event = "I/O errors in one directory beside another"
	badDirsContained           event = "bad directories contained"
	bitsFlipped                event = "bits flipped"
	bitsFlippedOutsideChecksum event = "bits flipped outside the checksum"
	allReplicasDamaged         event = "partitions damaged on every replica"
	journalsDamaged            event = "journal files damaged"
	journalReplays             event = "logs replayed from a journal"
	partialCopiesSeen          event = "inspections of a partial copy"
	lossesAfterDamage          event = "second losses beside a damaged replica"
	onlyWholeCopyOutOfSync     event = "inspections at which the only whole copy was out of sync"
	runsCutShort               event = "runs cut short since no whole copy was left"
	logsPutBack                event = "logs put back in place of their partial copies"
	deletionsByTime            event = "deletions by retention.ms"
	deletionsBySize            event = "deletions by retention.bytes"
	incrementalFetches         event = "incremental fetches of several partitions"
	fetchSessionsLost          event = "fetch sessions lost"
	laterCoordinatorCommits    event = "commits through a coordinator's partition above 0"
	votersRemoved              event = "voters removed"
	votersAdded                event = "voters added"
	levelsRaised               event = "levels raised"
	topicsUndeleted            event = "topics undeleted"
	topicsPurged               event = "topics purged"
	plannedMoves               event = "moves that the controller planned"
	plannedEpochs              event = "leader epochs that no failure began"
	survivorsElected           event = "leaders checked after lost disks beyond min ISR"
	lossesAccepted             event = "losses accepted by an operator"
	recordsAcknowledged        event = "records acknowledged"
	recordsPolled              event = "records polled"
	lossesAllowed              event = "lost records allowed"
	transactionsCommitted      event = "transactions committed"
	transactionsMixed          event = "transactions mixed up by the old protocol"
)

func events() []event {
	return []event{
		faultsInjected, crashesInOperation, dirsWiped, slowReads, slowWrites, hungReads, hungWrites,
		ioErrors, ioErrorsInOneDir, badDirsContained, bitsFlipped, bitsFlippedOutsideChecksum, allReplicasDamaged,
		partialCopiesSeen, lossesAfterDamage, onlyWholeCopyOutOfSync, runsCutShort, logsPutBack,
		journalsDamaged, journalReplays, deletionsByTime, deletionsBySize, incrementalFetches, fetchSessionsLost,
		laterCoordinatorCommits, votersRemoved, votersAdded, levelsRaised, plannedMoves,
		topicsUndeleted, topicsPurged,
		plannedEpochs, survivorsElected, lossesAccepted,
		recordsAcknowledged, recordsPolled, lossesAllowed, transactionsCommitted, transactionsMixed,
	}
}

// Counts says how often each event happened.
type Counts map[event]int

// String leaves out what never happened.
func (c Counts) String() string {
	var parts []string
	for _, e := range events() {
		if c[e] > 0 {
			parts = append(parts, fmt.Sprint(c[e], " ", e))
		}
	}
	return strings.Join(parts, ", ")
}

func (w *world) count(e event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[e]++
}
