// Command go drives franz-go, sarama or kafka-go, as the first argument says. The documentation
// of package clients describes the commands.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Shorter than the libraries' defaults, so that commits and rebalances do not take seconds.
const (
	commitInterval    = 200 * time.Millisecond
	heartbeatInterval = 500 * time.Millisecond
)

type library interface {
	create(ctx context.Context, partitions, replicas int) error
	produce(ctx context.Context, codec string, records []record) error
	// consume shows records until ctx ends, and then leaves the group.
	consume(ctx context.Context, group, clientID string) error
}

type target struct {
	brokers []string
	topic   string
}

type record struct{ key, value []byte }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 5 {
		return errors.New("usage: LIBRARY COMMAND BOOTSTRAP TOPIC ARGS")
	}
	to := target{brokers: strings.Split(args[2], ","), topic: args[3]}
	libraries := map[string]library{
		"franz-go": franzGo(to), "sarama": saramaClient(to), "kafka-go": kafkaGo(to),
	}
	client, ok := libraries[args[0]]
	if !ok {
		return fmt.Errorf("unknown library %q", args[0])
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	switch command, args := args[1], args[4:]; {
	case command == "create" && len(args) == 2:
		partitions, partitionsErr := strconv.Atoi(args[0])
		replicas, replicasErr := strconv.Atoi(args[1])
		if err := errors.Join(partitionsErr, replicasErr); err != nil {
			return err
		}
		return client.create(ctx, partitions, replicas)
	case command == "produce":
		records, err := inputRecords()
		if err != nil {
			return err
		}
		return client.produce(ctx, args[0], records)
	case command == "consume" && len(args) == 2:
		return client.consume(ctx, args[0], args[1])
	default:
		return fmt.Errorf("cannot run %q with the arguments %q", command, args)
	}
}

func inputRecords() ([]record, error) {
	var records []record
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := bytes.Cut(bytes.Clone(lines.Bytes()), []byte(" "))
		records = append(records, record{key, value})
	}
	return records, lines.Err()
}

func show(partition int32, offset int64, key, value []byte) {
	fmt.Printf("%d %d %s %s\n", partition, offset, key, value)
}
