package cli_test

import "testing"

func TestUsersLogInWithTheirCurrentPassword(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	logsIn := func(password string, code int) {
		t.Helper()
		stranger.as("alice", password).run("topic list").exits(code)
		stranger.as("alice", password).run("topic list --sasl-mechanism scram-sha-512").exits(code)
	}
	admin.fed("first one\r\n").ok("user create alice").prints("Created user alice (SCRAM-SHA-256, SCRAM-SHA-512).\n")
	admin.fed("other").run("user create alice").exits(6, "ottla user alter")
	admin.fed("other").ok("user create alice --if-not-exists")
	logsIn("first one", 0)

	admin.ok("user alter alice --password-file", fileWith(t, "second"))
	logsIn("first one", 4)
	admin.ok("user delete alice --dry-run").shows("Would delete user alice")
	logsIn("second", 0)
	stranger.as("alice", "second").run("user list").exits(4)

	admin.ok("user delete alice")
	logsIn("second", 4)
	admin.run("user delete alice").exits(5)
	admin.fed("third").run("user alter alice").exits(5)
	admin.ok("user delete alice --if-exists")
	admin.fed("x").ok("user create bob --mechanism scram-sha-512 --iterations 5000")
	admin.ok("user list -o json").json(`[{"name": "bob", "mechanism": "SCRAM-SHA-512", "iterations": 5000}]`)
}

func TestUsersCanChangeAndDeleteThemselves(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	admin.ok("acl create --principal alice --cluster --operation alter")
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		admin.fed("old").ok("user create alice")
		stranger.as("alice", "old").fed("new").ok("user alter alice --sasl-mechanism", mechanism)
		renewed := stranger.as("alice", "new")
		renewed.ok("user list --sasl-mechanism SCRAM-SHA-256")
		renewed.ok("user list --sasl-mechanism SCRAM-SHA-512")
		renewed.ok("user delete alice --sasl-mechanism", mechanism)
		admin.ok("user list").lacks("alice")
	}
}
