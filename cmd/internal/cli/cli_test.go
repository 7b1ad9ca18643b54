package cli_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestMistakesAreNamedAndExitWithTwo(t *testing.T) {
	sh, _ := start(t)
	for line, want := range map[string]string{
		"topic creat x":                                          "did you mean create?",
		"topic create":                                           "an argument is missing: ottla topic create TOPIC...",
		"topic describe a b":                                     "too many arguments",
		"topic list --bogus":                                     "see ottla topic list --help",
		"topic list -o yaml":                                     "one of text, json",
		"topic create x --set retention.ms":                      "name=value",
		"topic alter x":                                          "say what to change",
		"topic alter x -p 0":                                     "must be positive",
		"topic list --tls-ca=":                                   "--tls-ca is empty",
		"topic list --tls-ca /absent":                            "no such file",
		"topic list --tls-key k":                                 "needs --tls-cert",
		"topic list -u alice":                                    "needs a password",
		"topic list --sasl-mechanism plain":                      "needs --sasl-user",
		"topic list --sasl-mechanism GSSAPI":                     "must be one of",
		"topic list --sasl-mechanism oauthbearer":                "needs --sasl-token-file",
		"produce x v -H broken":                                  "name=value",
		"produce x v -k a --key-separator :":                     "cannot be used together",
		"consume x --from soon":                                  "an age such as 15m",
		"consume x --to 5 --follow":                              "cannot be used together",
		"consume x -n 0":                                         "must be positive",
		"consume x --format %Q":                                  "--format",
		"group reset-offsets g":                                  "--to or --shift",
		"group reset-offsets g --to end -t x:a":                  "TOPIC:0,1,2",
		"user create alice":                                      "standard input is empty",
		"acl create --topic x":                                   "--principal",
		"acl create --principal a --topic x":                     "--operation",
		"acl create --principal a --topic x* --operation read":   "--prefixed",
		"acl create --principal a --topic x --consumer --host=":  "is empty",
		"acl create --principal a --topic x --operation=fly,run": `has "fly"`,
		"acl delete --principal a --operation=":                  `has ""`,
		"acl delete":                                             "--all",
	} {
		sh.run(line).exits(2, want)
	}
	sh.run("topic delete", "").exits(2, "an argument is empty")
	sh.with("--timeout", "0s").run("topic list").exits(2, "must be positive")
}

func TestEnvironmentStandsInForConnectionFlags(t *testing.T) {
	named, flagged := brokertest.Start(t), brokertest.Start(t)
	named.CreateTopic("by-variable", 1)
	flagged.CreateTopic("by-flag", 1)
	t.Setenv("OTTLA_BOOTSTRAP_SERVER", named.Addr())
	shell{t: t}.ok("topic list").shows("by-variable")
	shellFor(t, flagged.Addr()).ok("topic list").shows("by-flag")
	t.Setenv("OTTLA_TLS", "perhaps")
	shell{t: t}.run("topic list").exits(2, "OTTLA_TLS")
}

func TestOneLiveSeedIsEnough(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3))
	cluster.Node(1).Stop()
	sh.ok("topic list")
	shellFor(t, cluster.Node(1).Addr()).run("topic list").exits(3, "the connection is refused", "--bootstrap-server")
}

// Each example is parsed, and not run: it names no cluster of ours.
func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	t.Parallel()
	invocation := regexp.MustCompile(`ottla ([^|<#\n]+)`)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			visit(child)
		}
		if !cmd.HasSubCommands() && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, match := range invocation.FindAllStringSubmatch(cmd.Example, -1) {
			args := regexp.MustCompile(`'[^']*'|\S+`).FindAllString(match[1], -1)
			found, rest, err := newRoot().Find(args)
			check(t, err)
			check(t, found.ParseFlags(rest))
			check(t, found.ValidateArgs(found.Flags().Args()))
		}
	}
	visit(newRoot())
}

func TestCompletionOffersWhatTheClusterHas(t *testing.T) {
	sh, cluster := start(t)
	sh.ok("topic create orders offers payments")
	sh.ok("group reset-offsets billing --to start -t orders")
	sh.ok("group reset-offsets $(date) --to start -t orders")
	complete := func(line, word string) result {
		return shell{t: t}.ok("__complete "+line, "-b", cluster.Addr(), word)
	}
	// A completion gives up after two seconds, which a busy machine may take.
	offers := func(line, word, want string) {
		t.Helper()
		var r result
		eventually(t, "a completion of "+line, func() bool { r = complete(line, word); return r.stdout != ":4\n" })
		r.prints(want)
	}
	offers("topic delete offers", "o", "orders\n:4\n")
	offers("group describe", "", "billing\n:4\n")
	cluster.Node(1).Stop()
	complete("consume", "").prints(":4\n")
}

func TestVersionComesAsJSONToo(t *testing.T) {
	shell{t: t}.ok("version -o json").shows(`"version":`, `"go": "go1.`, `"platform":`)
}
