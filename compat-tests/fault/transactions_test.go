package fault

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/internal/history"
)

// transact writes transactions across the partitions, and aborts some. After any failure, and now
// and then in the middle of one, it starts over as a crashed program would. It stops only after a
// transaction that ended well, so that it leaves none open.
func (r *round) transact(ctx context.Context, w *witness) {
	var client *kgo.Client
	var giveUp time.Time
	for id := int64(1); r.t.Context().Err() == nil; id++ {
		if client == nil {
			client = r.franz(kgo.TransactionalID(r.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		}
		err := r.transactOnce(client, w, id)
		if err != nil || ctx.Err() != nil {
			client.Close()
			client = nil
		}
		switch {
		case ctx.Err() == nil:
			giveUp = time.Now().Add(drive.Patience)
		case err == nil:
			return
		case time.Now().After(giveUp):
			r.t.Errorf("%s cannot end a transaction: %v", w.name, err)
			return
		}
		time.Sleep(5 * pace)
	}
}

var errCrash = errors.New("the program crashed on purpose")

func (r *round) transactOnce(client *kgo.Client, w *witness, id int64) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*clientTimeout)
	defer cancel()
	// A record that is in flight outlasts its context, but not its client.
	defer context.AfterFunc(ctx, client.Close)()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	fate := history.Transaction{ID: id, Process: w.name, Outcome: history.Failed}
	defer func() { r.history.End(fate) }()
	for range 1 + rand.IntN(partitions+1) {
		n, partition, value := w.begin(time.Now(), id)
		sent, err := client.ProduceSync(ctx, &kgo.Record{Topic: r.topic, Partition: partition, Value: value}).First()
		if err != nil {
			return err
		}
		w.end(n, history.OK, sent.Offset, time.Now())
	}
	switch chance := rand.IntN(20); {
	case chance == 0:
		return errCrash
	case chance <= 3:
		return client.EndTransaction(ctx, kgo.TryAbort)
	}
	fate.Outcome, fate.Ending = history.Unknown, time.Now()
	err := client.EndTransaction(ctx, kgo.TryCommit)
	if err == nil {
		fate.Outcome = history.OK
	}
	return err
}
