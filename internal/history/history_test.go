package history

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// play builds a history from operations that run one after another, separated by semicolons.
// Each is a process, a verb and arguments: records as value@offset, or a number. A verb that
// ends in ! failed, and one that ends in ? has an unknown outcome.
//
// An argument such as t1 names a transaction. The verb "commit" ends it, and "exposed" ends an
// exposed one; 0>2 is the input that it consumed. "own" lasts for its number of operations.
func play(t *testing.T, script string) *History {
	kinds := map[string]Kind{
		"send": Send, "poll": Poll, "seek": Seek, "latest": Latest,
		"trim": Trim, "write": Write, "read": Read, "final": Final, "scan": Scan, "own": Own,
	}
	var h History
	for i, line := range strings.Split(script, ";") {
		words, now := strings.Fields(line), time.Unix(int64(i), 0)
		if words[0] == "allow-loss" {
			h.AllowLoss("p", now)
			continue
		}
		verb := strings.TrimRight(words[1], "!?")
		kind, ok := kinds[verb]
		if !ok && verb != "commit" && verb != "exposed" {
			t.Fatalf("unknown verb in %q", line)
		}
		op := Op{Process: words[0], Kind: kind, Key: "p", Start: now, End: now.Add(time.Millisecond)}
		op.Outcome = map[string]Outcome{"": OK, "!": Failed, "?": Unknown}[words[1][len(verb):]]
		end := Transaction{Process: op.Process, Outcome: op.Outcome, Ending: now, SharesEpoch: verb == "exposed"}
		for _, word := range words[2:] {
			if _, err := fmt.Sscanf(word, "t%d", &op.Transaction); err == nil {
				continue
			}
			if strings.Contains(word, ">") {
				end.Input = "input"
				_, _ = fmt.Sscanf(word, "%d>%d", &end.From, &end.To)
				continue
			}
			value, offset, isRecord := strings.Cut(word, "@")
			op.Value, _ = strconv.ParseInt(value, 10, 64)
			if at, _ := strconv.ParseInt(offset, 10, 64); isRecord {
				op.Records = append(op.Records, Record{Offset: at, Value: op.Value})
			}
		}
		if kind == Own {
			op.End = now.Add(time.Duration(op.Value) * time.Second)
		}
		end.ID = op.Transaction
		if ok {
			h.Add(op)
		} else {
			h.End(end)
		}
	}
	return &h
}

func classes(v Result) string {
	var all []string
	for _, a := range v.Anomalies {
		all = append(all, string(a.Class))
	}
	return strings.Join(all, " ")
}

func TestEachPlantedAnomalyIsReported(t *testing.T) {
	for script, want := range map[string]string{
		"a send 1@0; b send? 2@; c poll 1@0; d poll 2@0":              "inconsistent-offsets",
		"a send 1@0; c poll 1@0 1@1":                                  "duplicate",
		"a send! 1@; c poll 1@0":                                      "aborted-read",
		"a own 2; b own 1":                                            "double-owner",
		"a own 9; a own 1; b own 1":                                   "double-owner",
		"a own 1; allow-loss; a own 2; b own 1":                       "double-owner",
		"a write 1; c scan 2@0":                                       "phantom",
		"c poll 7@0":                                                  "phantom",
		"a send 1@0 2@1; c poll 2@1":                                  "lost-write",
		"a send 1@0 2@1; f final 1@0":                                 "unseen",
		"a send? 1@; c poll 1@0; f final":                             "vanished",
		"a send 1@0 2@1; f final 1@0 2@1; replica final 1@0":          "vanished",
		"a send 1@0 2@1; a trim 1; f final 1@0 2@1":                   "undeleted",
		"a send 1@0 2@1 3@2; c poll 1@0; c poll 3@2; d poll 2@1":      "poll-skip",
		"a send 1@0 2@1; c poll 1@0 2@1; c poll 2@1":                  "nonmonotonic-poll",
		"a send 1@0 2@1 3@2; c poll 1@0 3@2; d poll 2@1":              "int-poll-skip",
		"a send 1@0 2@1; c poll 2@1 1@0":                              "int-nonmonotonic-poll",
		"a send 1@1; a send 2@0":                                      "nonmonotonic-send",
		"a send 1@1 2@0":                                              "int-nonmonotonic-send",
		"a send 1@1; b send 2@0":                                      "realtime-send",
		"c latest 5; c latest 4":                                      "latest-regressed",
		"a write 1; a write 2; a read 1":                              "stale-read",
		"a write 1; a read 0":                                         "stale-read",
		"a write 1; a write 0; a read 1":                              "stale-read",
		"a write! 1; a read 1":                                        "stale-read",
		"a read 1; a write 1":                                         "stale-read",
		"a send 1@0; allow-loss; a send 2@0; f final":                 "unseen",
		"a send 1@0; allow-loss; a send 2@0 3@1; f final 3@1":         "lost-write",
		"a send 1@0; allow-loss; f final 1@0 1@1":                     "duplicate",
		"a send! 1@; allow-loss; c poll 1@0; f final":                 "aborted-read",
		"a write 1; allow-loss; a write 2; a read 1":                  "stale-read",
		"a send 1@0 2@1; allow-loss; f final 1@0 2@1; replica final":  "vanished",
		"a send 1@0 2@1 3@2; a trim? 1; c poll 2@1; f final 3@2":      "vanished",
		"a send 1@0; c poll 1@0; b send 2@0; f final 2@0; c latest 1": "inconsistent-offsets vanished",
	} {
		if v := play(t, script).Check(0); classes(v) != want {
			t.Errorf("%s: got %v, want %s", script, v.Anomalies, want)
		}
	}
}

func TestLegalHistoriesPass(t *testing.T) {
	for _, script := range []string{
		"a send 1@0 2@1; b send 3@2; c poll 1@0; c poll; c poll 2@1 3@2; f final 1@0 2@1 3@2",
		"a send 1@0; a send 2@5; c poll 1@0 2@5",
		"a send? 1@; a send! 2@; f final",
		"a send? 1@; a send 2@0; f final 2@0 1@1",
		"a send 1@0; c poll 1@0; c seek; c poll 1@0",
		"a send 1@0 2@1; a trim? 1; f final 2@1; replica final 1@0 2@1",
		"a send 1@0 2@1; c poll 1@0",
		"c latest 5; d latest 4; c latest 5",
		"a read 0; a write? 1; a write 2; a read 2; a read 1",
		"a write 1; a write 2; allow-loss; a read 1",
		"a own 1; b own 1; a own 1",
		"a own 9; allow-loss; b own 1",
		"a write 1; a write 2; a write 3; c scan 1@0 3@2",
		"a send 1@0; c poll 1@0; allow-loss; a send 2@0 3@1; c poll 3@1",
	} {
		if v := play(t, script).Check(0); len(v.Anomalies) > 0 {
			t.Errorf("%s: %v", script, v.Anomalies)
		}
	}
}

func TestALossIsAllowedOnlyBeyondTheGuarantee(t *testing.T) {
	const script = "a send 1@0 2@1; c poll 1@0 2@1; %s a send 3@1 4@2; c poll 4@2; f final 1@0 3@1 4@2"
	if v := play(t, fmt.Sprintf(script, "allow-loss;")).Check(0); len(v.Anomalies) > 0 || v.AllowedLosses != 1 {
		t.Errorf("loss allowed: %+v", v)
	}
	if v := play(t, fmt.Sprintf(script, "")).Check(0); !strings.Contains(classes(v), string(Vanished)) {
		t.Errorf("loss not allowed: %+v", v)
	}
}

func TestARunWithoutProgressFails(t *testing.T) {
	for script, want := range map[string]string{
		"a send? 1@; a send! 2@; f final": "no-progress",
		"a send 1@0 2@1; f final 1@0 2@1": "no-progress",
		"a send 1@0 2@1; c poll 1@0 2@1":  "",
	} {
		if v := play(t, script).Check(2); classes(v) != want {
			t.Errorf("%s: got %v, want %q", script, v.Anomalies, want)
		}
	}
}
