package config

import (
	"strings"
	"testing"
)

func TestABrokerWarnsOfSettingsThatOnlyControllersRead(t *testing.T) {
	for _, name := range controllersOnly {
		if brokerSettings[name] == nil {
			t.Fatalf("there is no setting %s", name)
		}
	}
	const settings = " min.insync.replicas=3 offsets.topic.replication.factor=1 delete.topic.enable=true log.retention.ms=5"
	for node, want := range map[string]string{
		"node.id=4": "on this broker: min.insync.replicas, offsets.topic.replication.factor",
		"node.id=1 listeners=PLAINTEXT://:9092,CONTROLLER://:9093": "",
	} {
		_, warnings, err := New(properties(threeVoters + node + settings))
		if got := strings.Join(warnings, "\n"); err != nil || !strings.HasSuffix(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q and %v", node, got, err)
		}
	}
}

func TestAReplicationThrottleOfZeroAllButStops(t *testing.T) {
	c := mustNew(t, "leader.replication.throttled.rate=0 follower.replication.throttled.rate=0")
	if c.LeaderThrottledRate != 1 || c.FollowerThrottledRate != 1 {
		t.Errorf("the rates are %d and %d", c.LeaderThrottledRate, c.FollowerThrottledRate)
	}
}
