package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// AwaitReady waits until a spawned node serves: an Ottla broker has printed its ready line, a
// Kafka broker lists itself in its metadata, or a controller answers ApiVersions.
func (n *Node) AwaitReady() error {
	p := n.current()
	if p == nil {
		return fmt.Errorf("node %d is not running", n.id)
	}
	deadline := time.After(startStopTimeout)
	for !n.ready() {
		select {
		case <-p.Done():
			n.release()
			return n.endedError(p)
		case <-deadline:
			return fmt.Errorf("node %d is not ready after %v\n%s", n.id, startStopTimeout, n.logTail())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

func (n *Node) ready() bool {
	switch {
	case n.role == Controller:
		_, err := ask(n.ControllerAddr(), kmsg.NewPtrApiVersionsRequest())
		return err == nil
	case n.cluster.product == Ottla:
		n.mu.Lock()
		start := n.logStart
		n.mu.Unlock()
		return strings.Contains(n.Log()[start:], "Ottla is ready on ")
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := ask(n.Addr(), request)
	return err == nil && slices.ContainsFunc(response.(*kmsg.MetadataResponse).Brokers,
		func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.id })
}

func ask(address string, request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(address))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return client.SeedBrokers()[0].Request(ctx, request)
}
