package bench

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/load"
)

const (
	fanOutConsumers = 100
	fanOutInterval  = time.Second / 100
)

// fanOutWorkload has many consumers wait at the end of one partition, so that each record wakes them all.
func fanOutWorkload() workload {
	return workload{
		name: "fan-out", title: "100 consumers of one partition", prepare: prepareFanOut,
		figures: []figure{{name: cpuFigure, unit: "ns/record delivered", target: 2}},
	}
}

func prepareFanOut(c *contender) func() sample {
	const records = int64(roundTime / fanOutInterval)
	topic := c.newTopic(1, nil)
	producer := drive.Franz(c.b, c.cluster, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	c.finally(producer.Close)
	send := func() error {
		return producer.ProduceSync(c.b.Context(), kgo.SliceRecord(make([]byte, 100))).FirstErr()
	}
	drive.Must(c.b, send()) // so that the producer has its id
	var consumers []*load.Readers
	for range fanOutConsumers {
		consumers = append(consumers, c.readers(topic, 1))
	}
	return func() sample {
		from := c.own.EndOffsets(topic)
		to := map[int32]int64{0: from[0] + records}
		var reading sync.WaitGroup
		errs := make([]error, len(consumers))
		_, cpu := c.measure(func() {
			for i, readers := range consumers {
				reading.Go(func() { _, errs[i] = readers.Run(from, to, load.Limit{}) })
			}
			ticker := time.NewTicker(fanOutInterval)
			defer ticker.Stop()
			for range records {
				<-ticker.C
				drive.Must(c.b, send())
			}
			reading.Wait()
		})
		drive.Must(c.b, errors.Join(errs...))
		return sample{cpuFigure: float64(cpu) / float64(records*fanOutConsumers)}
	}
}
