package history

import (
	"strings"
	"testing"
)

func TestEachPlantedTransactionAnomalyIsReportedUnlessItsEpochIsShared(t *testing.T) {
	for script, want := range map[string]string{
		"a send t1 1@0; a commit! t1; c poll 1@0":                                          "aborted-read",
		"a write t1 1; a commit! t1; c scan 1@0":                                           "aborted-read",
		"a send t1 1@0; c poll 1@0; a commit t1; f final 1@0":                              "precommitted-read",
		"a send t1 1@0; a commit t1; f final":                                              "unseen",
		"a send t1 1@0; a commit t1; b send 2@2; f final 2@2":                              "lost-write",
		"a send t1 1@0; a send t1 2@1; a commit? t1; f final 2@1":                          "torn-transaction",
		"a send t1 1@0; a send t1 2@1; a commit t1; f final 1@0":                           "torn-transaction unseen",
		"a write 5; a write t1 6; a commit! t1; a read 6":                                  "stale-read",
		"a write t1 6; a send t1 1@0; a commit? t1; f final 1@0; a read 0":                 "stale-read",
		"a send t1 1@0; a commit t1 0>2; a send t2 2@2; a commit? t2 0>1; f final 1@0 2@2": "reprocessed",
		"a send t1 1@0; a commit! t1 0>2; a send t2 2@2; a commit t2 2>3; f final 2@2":     "unprocessed",
		"a send t1 1@0; a commit? t1 0>2; a commit! t2 2>3; f final":                       "unprocessed",
	} {
		if v := play(t, script).Check(0); classes(v) != want {
			t.Errorf("%s: got %v, want %s", script, v.Anomalies, want)
		}
		exposed := strings.ReplaceAll(script, "commit", "exposed")
		if v := play(t, exposed).Check(0); len(v.Anomalies) > 0 {
			t.Errorf("%s: %v", exposed, v.Anomalies)
		}
	}
}

func TestASharedEpochAllowsNeitherDuplicatesNorFaultsInOtherTransactions(t *testing.T) {
	for script, want := range map[string]string{
		"a send t1 1@0; a exposed t1; f final 1@0 1@1":                          "duplicate",
		"a write 5; a write t1 6; a exposed t1; a read 0":                       "stale-read",
		"a send t1 1@0; a exposed t1; c poll 1@0; f final":                      "vanished",
		"a send t1 1@0; a exposed t1; a send t2 2@2; a commit! t2; f final 2@2": "aborted-read",
	} {
		if v := play(t, script).Check(0); classes(v) != want {
			t.Errorf("%s: got %v, want %s", script, v.Anomalies, want)
		}
	}
}

func TestLegalTransactionsPass(t *testing.T) {
	for _, script := range []string{
		"a send t1 1@0; a commit! t1; b send 2@2; c poll 2@2; f final 2@2",
		"a send t1 1@0; a commit? t1 0>2; a send t2 2@2; a commit t2 0>1; f final 2@2",
		"a send t1 1@0; a commit? t1 0>2; a send t2 2@2; a commit t2 2>3; c poll 1@0 2@2; f final 1@0 2@2",
		"a send t1 1@0; f final",
	} {
		if v := play(t, script).Check(0); len(v.Anomalies) > 0 {
			t.Errorf("%s: %v", script, v.Anomalies)
		}
	}
}
