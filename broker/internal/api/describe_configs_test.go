package api_test

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker"
)

// The conformance cases cover what Kafka has an answer for. This bound is our own.
func TestARequestCannotMultiplyOneDescriptionWithoutBound(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Options{
		Logger: slog.New(slog.DiscardHandler),
		Settings: map[string]string{
			"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "ottla.metrics.listen": "off",
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	for bound, resource := range map[int]kmsg.DescribeConfigsRequestResource{
		100:  {ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"node.id"}},
		1000: {ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g", ConfigNames: []string{"consumer.session.timeout.ms"}},
	} {
		req := kmsg.NewPtrDescribeConfigsRequest()
		req.Resources = slices.Repeat([]kmsg.DescribeConfigsRequestResource{resource}, bound+1)
		resp, err := req.RequestWith(t.Context(), client.SeedBrokers()[0])
		if err != nil {
			t.Fatal(err)
		}
		if last := resp.Resources[bound-1]; last.ErrorCode != 0 || len(last.Configs) != 1 {
			t.Errorf("within the bound of %d: %+v", bound, last)
		}
		if extra := resp.Resources[bound]; extra.ErrorCode != kerr.InvalidRequest.Code || len(extra.Configs) != 0 {
			t.Errorf("beyond the bound of %d: %+v", bound, extra)
		}
	}
}
