// Package relay carries what the brokers of a transaction tell each other: a partition's leader
// asks the coordinator whether a producer may write there, and the coordinator has the leaders write
// its markers. Both use Kafka's own requests, and neither touches the network when both ends are
// this broker.
package relay

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/peer"
)

const (
	firstPause = 5 * time.Millisecond
	maxPause   = 500 * time.Millisecond
)

// Options are all required.
type Options struct {
	NodeID   int32
	Logger   *slog.Logger
	Metadata *metacache.Cache
	Dialer   peer.Dialer
	// AddPartitions and WriteMarkers serve the requests for this broker.
	AddPartitions func(context.Context, *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse
	WriteMarkers  func(context.Context, *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse
}

// A Relay is safe for concurrent use.
type Relay struct {
	options Options
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// The two never share a connection: an inquiry may be waiting for markers.
	inquiries *courier[inquiry, inquiryAnswer]
	markers   *courier[marker, markerAnswer]

	completing, markerRetries, refusals atomic.Int64
}

// Stats are a relay's figures.
type Stats struct {
	Completing    int64 // transactions whose markers are being written
	MarkerRetries int64 // markers that had to be sent again
	Refusals      int64 // partitions that a coordinator did not confirm
}

// New returns a relay that connects on demand.
func New(options Options) *Relay {
	r := &Relay{options: options}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.inquiries = newCourier(r, exchangeInquiries)
	r.markers = newCourier(r, exchangeMarkers)
	return r
}

// Stats returns the figures of this moment.
func (r *Relay) Stats() Stats {
	return Stats{Completing: r.completing.Load(), MarkerRetries: r.markerRetries.Load(), Refusals: r.refusals.Load()}
}

// Close fails every call, now and later, and waits for the relay's goroutines.
func (r *Relay) Close() {
	r.cancel()
	r.inquiries.close()
	r.markers.close()
	r.running.Wait()
}

// A backoff spaces the attempts of one call. The zero value is ready for use.
type backoff struct{ pause time.Duration }

// wait pauses until the metadata changes, at the longest. It reports whether to try again.
func (b *backoff) wait(ctx context.Context, changed <-chan struct{}) bool {
	b.pause = min(max(2*b.pause, firstPause), maxPause)
	timer := time.NewTimer(b.pause)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-changed:
		b.pause = 0
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
