package fault

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/internal/history"
)

// registers are committed offsets, each written once, so that no later commit can hide a lost one.
// Each group has one for every partition.
type registers struct {
	*round
	written, acknowledged int // readable once write has returned
}

func (r *registers) place(n int) (group string, partition int32) {
	return fmt.Sprintf("%s-group-%d", r.topic, n/partitions), int32(n % partitions)
}

func (r *registers) begin(kind history.Kind, n int) history.Op {
	group, partition := r.place(n)
	return history.Op{
		Process: "committer", Kind: kind, Key: "offsets", Register: fmt.Sprint(group, "/", partition), Start: time.Now(),
	}
}

func (r *registers) write(ctx context.Context) {
	admin := kadm.NewClient(r.franz(kgo.RetryTimeout(clientTimeout)))
	for ; rest(ctx, 5*pace); r.written++ {
		op := r.begin(history.Write, r.written)
		op.Value = int64(r.written + 1)
		group, partition := r.place(r.written)
		var offsets kadm.Offsets
		offsets.AddOffset(r.topic, partition, op.Value, -1)
		if admin.CommitAllOffsets(ctx, group, offsets) != nil {
			op.Outcome = history.Unknown
		} else {
			r.acknowledged++
		}
		op.End = time.Now()
		r.history.Add(op)
	}
}

func (r *registers) readAll() {
	if r.acknowledged < partitions {
		r.t.Errorf("only %d of %d commits were acknowledged", r.acknowledged, r.written)
	}
	var committed map[int32]int64
	var began time.Time
	for n := range r.written {
		group, partition := r.place(n)
		if partition == 0 {
			began = time.Now()
			committed = r.own.Committed(group, r.topic)
		}
		op := r.begin(history.Read, n)
		op.Start, op.End, op.Value = began, time.Now(), committed[partition]
		r.history.Add(op)
	}
}
