package metadata

import (
	"testing"
)

func TestCredentialsAreKeptByUserAndMechanismAndSurviveASnapshot(t *testing.T) {
	old, current := SCRAMCredential{4096, "a", "b", "c"}, SCRAMCredential{8192, "d", "e", "f"}
	before := apply(t, imageWithATopic(t),
		&SetSCRAMCredential{"alice", SCRAMSHA256, old}, &SetSCRAMCredential{"alice", SCRAMSHA512, old},
		&SetSCRAMCredential{"bob", SCRAMSHA256, old})
	after, err := Restore(apply(t, before,
		&SetSCRAMCredential{"alice", SCRAMSHA512, current}, &SetSCRAMCredential{User: "bob", Mechanism: SCRAMSHA256}).Snapshot())
	if err != nil {
		t.Fatal(err)
	}
	if *after.SCRAMCredential("alice", SCRAMSHA256) != old || *after.SCRAMCredential("alice", SCRAMSHA512) != current ||
		after.SCRAMCredential("bob", SCRAMSHA256) != nil || after.SCRAMCredentialCount() != 2 {
		t.Error("the restored image has other credentials")
	}
	if *before.SCRAMCredential("alice", SCRAMSHA512) != old || before.SCRAMCredentialCount() != 3 {
		t.Error("the earlier image has changed")
	}
}
