package cli_test

import "testing"

func TestRolesAllowJustWhatTheyName(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	admin.fed("pw").ok("user create alice")
	alice := stranger.as("alice", "pw")
	const producer = "acl create --principal alice --producer --topic shop. --prefixed"
	admin.ok(producer + " --dry-run").shows("Would create 3 ACLs.")
	alice.run("produce shop.orders tea").exits(4)

	admin.ok(producer).shows("User:alice allow write topic shop. prefixed *", "Created 3 ACLs.")
	alice.ok("produce shop.orders tea")
	alice.ok("topic describe shop.orders").exits(0, "the settings are not shown").shows("0 1 1 1 0 1 -")
	alice.ok("cluster health").exits(0, "were not checked")
	alice.run("consume shop.orders").exits(4)
	alice.run("consume shop.orders -g tills").exits(4)
	alice.run("group describe tills").exits(4)
	alice.run("topic delete shop.orders --dry-run").exits(4)
	alice.run("acl list").exits(4)
	alice.run("acl create --principal alice --cluster --operation all").exits(4).prints("")

	admin.ok("acl create --principal alice --consumer --topic shop.orders --group tills")
	alice.ok("consume shop.orders -g tills -n 1").prints("tea\n")
	alice.ok("group describe tills").shows("Lag: 0", "a member left")
}

func TestListFindsWhatCoversANameAndDeleteOnlyTheName(t *testing.T) {
	_, admin, _ := startSecured(t)
	for _, flags := range []string{
		"--principal alice --topic orders", "--principal alice --topic ord --prefixed", "--principal * --topic * --deny",
		"--principal CN=bob,O=shop --group orders --host 127.0.0.1", "--principal alice --topic other",
	} {
		admin.ok("acl create --operation read " + flags)
	}
	admin.ok("acl list --topic orders --principal alice").prints(
		`PRINCIPAL   PERMISSION  OPERATION  RESOURCE  NAME    PATTERN   HOST
User:*      deny        read       topic     *       literal   *
User:alice  allow       read       topic     ord     prefixed  *
User:alice  allow       read       topic     orders  literal   *
`)
	admin.ok("acl delete --all --dry-run").shows("Would delete 5 ACLs.")
	admin.ok("acl delete --topic orders").shows("orders literal * Deleted 1 ACL.")
	admin.ok("acl delete --topic orders").prints("Deleted 0 ACLs.\n")
	admin.ok("acl delete --principal alice --prefixed").shows("ord prefixed * Deleted 1 ACL.")
	admin.ok("acl delete --all --deny").shows("Deleted 1 ACL.")
	admin.ok("acl delete --principal alice").shows("other literal * Deleted 1 ACL.")
	admin.ok("acl list -o json").json(`[{"principal": "User:CN=bob,O=shop", "permission": "ALLOW", "operation": "READ",
		"resource_type": "GROUP", "resource_name": "orders", "pattern": "LITERAL", "host": "127.0.0.1"}]`)
}

func TestACLsNeedAnAuthorizer(t *testing.T) {
	sh, _ := start(t)
	sh.run("acl list").exits(1, "SECURITY_DISABLED")
}
