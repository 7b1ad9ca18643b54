package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestASurvivorServesAloneAfterRecovery(t *testing.T) {
	dir, ports := t.TempDir(), freePorts(t, 6)
	cluster := startDev(t, dir, ports[0], 3)
	fill(t, cluster.address())
	cluster.stop()

	writeFile(t, dir+"/survivor.properties", fmt.Sprintf(`
		node.id=2
		log.dirs=data-dev/broker-2
		listeners=PLAINTEXT://%s,CONTROLLER://%s
		controller.quorum.voters=1@%s,2@%[2]s,3@%[4]s
		min.insync.replicas=1
		ottla.metrics.listen=off`, ports[1], ports[4], ports[3], ports[5]))
	for range 2 { // the first report changed nothing
		report := start(t, dir, "recover-quorum", "survivor.properties").succeeds()
		if !strings.Contains(report, "[1 2 3]") || !strings.Contains(report, "Nothing was changed") {
			t.Fatalf("the report is:\n%s", report)
		}
	}
	report := start(t, dir, "recover-quorum", "survivor.properties", "--apply", "--output", "json").succeeds()
	if !strings.Contains(report, `"node": 2,`) || !strings.Contains(report, `"applied": true`) {
		t.Fatalf("the report is:\n%s", report)
	}

	survivor := start(t, dir, "survivor.properties")
	client, _ := connect(t, survivor.address())
	for _, lost := range []int32{1, 3} { // or the partitions would wait to compare logs with them
		resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: lost}).RequestWith(t.Context(), client)
		if err != nil || resp.ErrorCode != 0 {
			t.Fatalf("unregistering broker %d gave %+v, %v", lost, resp, err)
		}
	}
	wantRecord(t, survivor.address())
	survivor.stop()
}
