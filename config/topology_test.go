package config

import (
	"slices"
	"testing"
)

const threeVoters = " controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093 "

func TestListenersAndWhatTheyAdvertise(t *testing.T) {
	for pairs, want := range map[string][]Listener{
		"listeners=plaintext://[::1]:0":                {{"PLAINTEXT", "::1", 0, "::1", 0, false}},
		"listeners=PLAINTEXT://0.0.0.0:9092":           {{"PLAINTEXT", "0.0.0.0", 9092, "", 9092, false}},
		"advertised.listeners=PLAINTEXT://kafka:29092": {{"PLAINTEXT", "", 29092, "kafka", 29092, false}},
		"listeners=IN://:1,OUT://:2, advertised.listeners=OUT://x:3": {
			{"IN", "", 1, "", 1, false}, {"OUT", "", 2, "x", 3, false}},
		"node.id=2 listeners=Q://:1,PLAINTEXT://h:2 controller.listener.names=q" + threeVoters: {
			{"Q", "", 1, "b", 9093, true}, {"PLAINTEXT", "h", 2, "h", 2, false}},
	} {
		if got := mustNew(t, pairs).Listeners; !slices.Equal(got, want) {
			t.Errorf("%s: got %+v", pairs, got)
		}
	}
}

func TestRolesFollowFromTheQuorum(t *testing.T) {
	const both = " listeners=PLAINTEXT://:9092,CONTROLLER://:9093 "
	for pairs, want := range map[string][2]bool{
		"node.id=1" + both + threeVoters:                                                {true, true},
		"broker.id=4" + threeVoters:                                                     {true, false},
		"node.id=0 controller.quorum.bootstrap.servers=a:9093":                          {true, false},
		"node.id=4 controller.quorum.bootstrap.servers=a:9093" + both:                   {true, true},
		"node.id=1 process.roles=Controller listeners=CONTROLLER://:9093" + threeVoters: {false, true},
	} {
		c := mustNew(t, pairs)
		if got := [2]bool{c.IsBroker, c.IsController}; got != want || c.GroupInitialRebalanceDelay == 0 {
			t.Errorf("%s: broker and controller %v, delay %v", pairs, got, c.GroupInitialRebalanceDelay)
		}
	}
}

// Taking another node's address for its own would make a node found a second cluster.
func TestOnlyItsOwnBootstrapAddressLetsANodeCreateACluster(t *testing.T) {
	for _, c := range []struct {
		bound, advertised, bootstrap string
		alone                        bool
	}{
		{":9093", "CONTROLLER://localhost:9093", "localhost:9093", true},
		{":9093", "CONTROLLER://a:9093", "localhost:9093", true},
		{"0.0.0.0:9093", "", "127.0.0.1:9093", true},
		{":9093", "PLAINTEXT://a:9092", "a:9093", true},
		{":9093", "CONTROLLER://a:19093", "a:19093", true},
		{":9093", "", "a:9093", false},
		{":9093", "PLAINTEXT://a:9092,CONTROLLER://a:9094", "a:9093", false},
		{":9095", "", "localhost:9093", false},
		{"127.0.0.2:9093", "", "127.0.0.1:9093", false},
		{":9093", "CONTROLLER://a:9093", "a:9093,b:9093", false},
	} {
		cfg := mustNew(t, "node.id=1 listeners=PLAINTEXT://:9092,CONTROLLER://"+c.bound+
			" advertised.listeners="+c.advertised+" controller.quorum.bootstrap.servers="+c.bootstrap)
		if alone := len(cfg.BootstrapServers) == 0; alone != c.alone {
			t.Errorf("%+v: alone is %v", c, alone)
		}
	}
}

func TestMetricsAddress(t *testing.T) {
	for pairs, want := range map[string]string{
		"listeners=A://:1": ":9644", "listeners=A://[::1]:1": "[::1]:9644",
		"ottla.metrics.listen=OFF": "", "ottla.metrics.listen=:0": ":0",
	} {
		c := mustNew(t, pairs)
		if c.MetricsListen != want || c.MetricsListenIsDefault != (pairs[0] == 'l') {
			t.Errorf("%s: %q, default %v", pairs, c.MetricsListen, c.MetricsListenIsDefault)
		}
	}
}

func TestOnlyTheOperatorsAddressMakesMetricsPublic(t *testing.T) {
	const image = "ottla.metrics.default.listen=:1"
	if c := mustNew(t, image); c.MetricsListen != ":1" || c.MetricsArePublic || c.MetricsListenIsDefault {
		t.Errorf("with another default: %q, public %v", c.MetricsListen, c.MetricsArePublic)
	}
	if c := mustNew(t, image+" ottla.metrics.listen=:2"); c.MetricsListen != ":2" || !c.MetricsArePublic {
		t.Errorf("with both: %q, public %v", c.MetricsListen, c.MetricsArePublic)
	}
}

func TestImpossibleNodesAreRefused(t *testing.T) {
	wantRefused(t, map[string]string{
		"listeners=localhost:9092":                                  "must be NAME://host:port",
		"listeners=A://localhost":                                   "an address looks like",
		"listeners=A://:65536":                                      "a port is a number",
		"listeners=A://:1,a://:2":                                   "names A twice",
		"listeners=A://:1,B://h:1":                                  "binds port 1 for both A and B",
		"listeners=CONTROLLER://:1":                                 "has only controller listeners",
		"advertised.listeners=A://0.0.0.0:1":                        "no client can connect to",
		"advertised.listeners=A://${HOST}:1":                        "an address looks like",
		"listeners=A://:1 advertised.listeners=B://h:1":             "names B, which is not in listeners",
		"inter.broker.listener.name=B":                              "one of the client listeners: PLAINTEXT",
		"ottla.metrics.listen=9644":                                 "must be host:port or off",
		"log.dirs=a,./a/":                                           `names "a" twice`,
		"log.dir=":                                                  "must name a directory",
		"node.id=1 broker.id=2":                                     "remove broker.id",
		"process.roles=broker":                                      "needs a quorum to join",
		"process.roles=controller":                                  "has no controller listener",
		"controller.quorum.voters=a:9093":                           "must be id@host:port",
		"controller.quorum.voters=1@a:1,1@b:1":                      "repeats the id",
		"controller.quorum.bootstrap.servers=a":                     "must be host:port",
		threeVoters:                                                 "node.id is not set",
		threeVoters + "node.id=1":                                   "has no controller listener",
		threeVoters + "node.id=1 process.roles=broker":              "add the role",
		threeVoters + "node.id=4 process.roles=broker,controller":   "lacks this node (4)",
		threeVoters + "node.id=4 listeners=A://:1,CONTROLLER://:2":  "only a broker",
		"process.roles=controller listeners=A://:1,CONTROLLER://:2": "only a controller",
	})
}
