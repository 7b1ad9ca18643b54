package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const transactionsInRound, transactionRecords, transactionPartitions = 300, 100, 4

// transactionWorkload has one Java producer commit one transaction after another.
func transactionWorkload() workload {
	return workload{
		name: "transactions", title: "Transactions of 100 records", figures: []figure{throughput(0), cpuPerRecord(2)},
		prepare: func(c *contender) func() sample {
			topic := c.newTopic(transactionPartitions, nil)
			return func() sample { return transact(c, topic) }
		},
	}
}

func transact(c *contender, topic string) sample {
	const records = transactionsInRound * transactionRecords
	before := c.own.Written(topic)
	program := harness.KafkaCommand(c.b.Context(), harness.Kafka44, "Transactor.java", c.cluster.Bootstrap(), topic,
		strconv.Itoa(transactionPartitions), strconv.Itoa(transactionsInRound), strconv.Itoa(transactionRecords))
	var output string
	_, cpu := c.measure(func() { output = drive.Run(c.b, program) })
	_, printed, _ := strings.Cut(output, "seconds=")
	seconds, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
	drive.Must(c.b, err)

	drive.Eventually(c.b, func(context.Context) error { // the last markers follow the commit
		if got, want := c.own.Written(topic)-before, int64(records+transactionsInRound*transactionPartitions); got != want {
			return fmt.Errorf("%s stored %d records and markers of %d", c.product, got, want)
		}
		return nil
	})
	return sample{throughputFigure: records / seconds, cpuFigure: float64(cpu) / records}
}
