// Package shop is the user's code in the example of docs/guides/go-tests.md.
package shop

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type Shop struct{ brokers []string }

func NewShop(brokers []string) Shop { return Shop{brokers} }

func (s Shop) Order(ctx context.Context, item string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.brokers...), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte(item)}).FirstErr()
}
