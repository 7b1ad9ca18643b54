package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// pollTimeout is how long one poll waits for records. After an empty poll, skipInvisible looks for
	// offsets that have no record.
	pollTimeout = 500 * time.Millisecond
	// discoveryInterval is how often --follow looks for new partitions.
	discoveryInterval = 2 * time.Second
)

// A consumeRun is one run of "ottla consume".
//
// Without --follow it fixes each partition's range of offsets before it reads, and ends once all of them
// are read. With --follow or --group it reads until it is interrupted or has printed --count records.
type consumeRun struct {
	from, to        offsetSpec
	follow          bool
	count           int64
	partitions      []int32
	group           string
	readCommitted   bool
	readUncommitted bool
	layout          layoutFlags

	*clientSession
	topics  []string
	reader  *kgo.Client
	printer *recordPrinter
	unread  map[partitionID]offsetRange // what is left to read; a partition is removed at its end
}

func newConsumeCommand(a *app) *cobra.Command {
	var c consumeRun
	cmd := &cobra.Command{
		Use:   "consume TOPIC...",
		Short: "Print the records of topics",
		Long: `Print the records of topics, from their start to their present end.

The records of aborted transactions are left out, and a partition ends where an open one begins.

On a terminal, what is not printable is escaped. Into a pipe or a file, the bytes go as they are.

` + offsetSpecHelp,
		Example: `  ottla consume orders
  ottla consume orders --from -10 --follow --keys --headers
  ottla consume orders --from 2h --to 1h --output json
  ottla consume orders --format '%p/%o %k=%v{hex}\n'
  ottla consume orders --group audit --count 100`,
		Args: argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).topicNames),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := c.prepare(cmd); err != nil {
				return err
			}
			c.printer, err = c.layout.printer(cmd, a.format.isJSON())
			if err != nil {
				return err
			}
			c.clientSession, err = a.open(cmd)
			if err != nil {
				return err
			}
			defer c.close()
			c.topics = distinct(args)
			err = ignoreBrokenPipe(c.run(cmd.Context()))
			if c.follow && errors.Is(err, context.Canceled) {
				return nil // an interrupt is the normal end of --follow
			}
			return c.explain(err)
		},
	}
	flags := cmd.Flags()
	flags.Var(&c.from, "from", "begin here (default start); end implies --follow")
	flags.Var(&c.to, "to", "stop before here (default end)")
	flags.BoolVarP(&c.follow, "follow", "f", false, "keep waiting for new records")
	flags.Int64VarP(&c.count, "count", "n", 0, "stop after `N` records")
	flags.Int32SliceVarP(&c.partitions, "partition", "p", nil, "read only the partitions `N,...`")
	flags.StringVarP(&c.group, "group", "g", "", "follow as a member of `GROUP`, from its offsets, and commit what is printed")
	flags.BoolVar(&c.readCommitted, "read-committed", true, "leave out aborted transactions, and stop at open ones")
	flags.BoolVar(&c.readUncommitted, "read-uncommitted", false, "also print the records of aborted and open transactions")
	flags.Lookup("partition").DefValue = ""
	c.layout.register(cmd)
	completeWithWords(cmd, "from", "start", "end")
	completeFlag(cmd, "group", a.complete((*clientSession).groupNames))
	return cmd
}

func (c *consumeRun) prepare(cmd *cobra.Command) error {
	if !cmd.Flag("count").Changed {
		c.count = math.MaxInt64
	} else if c.count < 1 {
		return usagef("--count is %d but must be positive", c.count)
	}
	if cmd.Flag("group").Changed && c.group == "" {
		return usagef("--group is empty: give it a value or leave it out")
	}
	if c.to.given == "" {
		c.follow = c.follow || c.group != "" || c.from.kind == beforeEnd && c.from.offset == 0
		c.to = offsetSpec{kind: beforeEnd}
	}
	c.readCommitted = c.readCommitted && !c.readUncommitted
	return errors.Join(checkExclusive(cmd, "to", "follow"), checkExclusive(cmd, "to", "group"),
		checkExclusive(cmd, "partition", "group"), checkExclusive(cmd, "read-committed", "read-uncommitted"))
}

func (c *consumeRun) run(ctx context.Context) (err error) {
	options, err := c.plan(ctx)
	if err != nil || !c.follow && len(c.unread) == 0 {
		return err
	}
	// A partition may end with a transaction marker. We have to see it to know that the end is reached.
	options = append(options, kgo.KeepControlRecords(), kgo.FetchMaxWait(pollTimeout),
		kgo.FetchIsolationLevel(c.isolation().forClient()))
	// Keep responses small, because each has to arrive within one deadline, even over a slow link.
	options = append(options, kgo.FetchMaxBytes(2<<20),
		kgo.RequestTimeoutOverhead(min(max(c.timeout/3, 100*time.Millisecond), 10*time.Minute)))
	c.reader, err = c.newClient(options...)
	if err != nil {
		return err
	}
	defer c.reader.CloseAllowingRebalance()
	err = c.read(ctx)
	if c.group != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
		defer cancel()
		if err := c.reader.CommitMarkedOffsets(ctx); err != nil {
			return fmt.Errorf("commit the offsets of group %q: %w", c.group, err)
		}
	}
	return err
}

func (c *consumeRun) isolation() isolationLevel {
	if c.readCommitted {
		return readCommitted
	}
	return readUncommitted
}

// plan finds out what there is to read, and returns the options that make a client read it.
func (c *consumeRun) plan(ctx context.Context) ([]kgo.Opt, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	ids, err := c.chosenPartitions(ctx)
	if err != nil {
		return nil, err
	}
	if c.group != "" {
		return []kgo.Opt{
			kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topics...), kgo.ConsumeStartOffset(c.from.forClient()),
			kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(),
			kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		}, nil
	}
	ranges, err := c.readable(ctx, ids)
	if err != nil {
		return nil, err
	}
	starts, startErr := c.resolveOffsets(ctx, c.from, ranges)
	ends, endErr := c.resolveOffsets(ctx, c.to, ranges)
	if err := errors.Join(startErr, endErr); err != nil {
		return nil, err
	}
	c.unread = make(map[partitionID]offsetRange)
	for _, id := range ids {
		if c.follow {
			c.unread[id] = offsetRange{starts[id], math.MaxInt64}
		} else if starts[id] < ends[id] {
			c.unread[id] = offsetRange{starts[id], ends[id]}
		}
	}
	return []kgo.Opt{kgo.ConsumePartitions(startsOf(c.unread))}, nil
}

// readable returns the offsets of each partition that can be read now. Without --follow it warns if an
// open transaction holds back the end, because the output would otherwise look like the whole topic.
func (c *consumeRun) readable(ctx context.Context, ids []partitionID) (map[partitionID]offsetRange, error) {
	if !c.readCommitted || c.follow {
		return c.offsetRanges(ctx, ids, c.isolation())
	}
	// Get the high watermarks before the last stable offsets. In the other order, a record written in
	// between would seem to be held back by a transaction.
	ends, err := c.listOffsets(ctx, ids, latestOffset, readUncommitted)
	if err != nil {
		return nil, err
	}
	ranges, err := c.offsetRanges(ctx, ids, c.isolation())
	if err != nil {
		return nil, err
	}
	blocked := slices.DeleteFunc(slices.Clone(ids), func(id partitionID) bool { return ranges[id].end >= ends[id] })
	if len(blocked) > 0 {
		warn(c.cmd, "an open transaction holds back the end of %s, such as %s from offset %d: "+
			"wait for it with --follow, or give --read-uncommitted",
			countOf(len(blocked), "partition"), blocked[0], ranges[blocked[0]].end)
	}
	return ranges, nil
}

func (c *consumeRun) chosenPartitions(ctx context.Context) ([]partitionID, error) {
	var all []partitionID
	for _, name := range c.topics {
		topic, err := c.topic(ctx, name)
		if err != nil {
			return nil, err
		}
		ids, err := partitionsOf(topic, c.partitions)
		if err != nil {
			return nil, err
		}
		all = append(all, ids...)
	}
	return all, nil
}

func startsOf(ranges map[partitionID]offsetRange) map[string]map[int32]kgo.Offset {
	starts := make(map[string]map[int32]kgo.Offset)
	for id, s := range ranges {
		if starts[id.topic] == nil {
			starts[id.topic] = make(map[int32]kgo.Offset)
		}
		starts[id.topic][id.partition] = kgo.NewOffset().At(s.start)
	}
	return starts
}

func (c *consumeRun) read(ctx context.Context) error {
	var bar *progress
	total := c.remaining()
	// Show a bar only if the records go to a file. On a terminal, or through a pipe that may lead to one,
	// the bar and the records would get mixed up.
	if !c.follow && sizeOf(c.cmd.OutOrStdout()) != unknownTotal {
		bar = newProgress(c.cmd.ErrOrStderr(), "consuming", total, inItems)
		defer bar.end()
	}
	lastProgress, lastDiscovery := time.Now(), time.Now()
	for c.count > 0 && (c.follow || len(c.unread) > 0) {
		polled, err := c.poll(ctx)
		switch {
		case err != nil:
			return err
		case c.follow && time.Since(lastDiscovery) > discoveryInterval:
			err = c.discover(ctx)
			lastDiscovery = time.Now()
		case !c.follow:
			advanced := polled > 0
			if !advanced {
				advanced = c.skipInvisible(ctx)
			}
			if advanced {
				lastProgress = time.Now()
				bar.set(total - c.remaining())
			} else if time.Since(lastProgress) > c.timeout {
				err = fmt.Errorf("read %s: %w", sortedIDs(c.unread)[0], context.DeadlineExceeded)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remaining counts the offsets that are left to read. The count is meaningless with --follow.
func (c *consumeRun) remaining() (offsets int64) {
	for _, s := range c.unread {
		offsets += s.end - s.start
	}
	return offsets
}

// poll prints the records that arrive within pollTimeout. It returns their number, markers included.
func (c *consumeRun) poll(ctx context.Context) (int, error) {
	pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	fetches := c.reader.PollFetches(pollCtx)
	defer c.reader.AllowRebalance()
	var taken []*kgo.Record
	for r := range fetches.RecordsAll() {
		if c.count == 0 {
			break
		}
		if id := (partitionID{r.Topic, r.Partition}); !c.follow {
			wanted := r.Offset < c.unread[id].end
			c.advance(id, r.Offset+1)
			if !wanted {
				continue
			}
		}
		taken = append(taken, r)
		if !r.Attrs.IsControl() {
			if err := c.printer.print(r); err != nil {
				return 0, err
			}
			c.count--
		}
	}
	if err := c.printer.flush(); err != nil {
		return 0, err
	}
	if c.group != "" {
		c.reader.MarkCommitRecords(taken...)
	}
	return len(taken), errors.Join(ctx.Err(), c.fatalError(fetches))
}

// fatalError returns the first error that the client will not recover from by itself. It warns of data
// loss and of a lost group session, after which the client goes on.
func (c *consumeRun) fatalError(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		_, lostData := errors.AsType[*kgo.ErrDataLoss](f.Err)
		_, lostGroup := errors.AsType[*kgo.ErrGroupSession](f.Err)
		switch {
		case errors.Is(f.Err, context.DeadlineExceeded), errors.Is(f.Err, context.Canceled):
		case lostData, lostGroup && exitCodeFor(f.Err) != exitDenied && !isPermanentJoinError(f.Err):
			warn(c.cmd, "%v", f.Err)
		case f.Topic == "":
			return f.Err
		default:
			return fmt.Errorf("read %s: %w", partitionID{f.Topic, f.Partition}, f.Err)
		}
	}
	return nil
}

// advance notes that a partition has been read up to next.
func (c *consumeRun) advance(id partitionID, next int64) {
	switch s, ok := c.unread[id]; {
	case ok && next >= s.end:
		delete(c.unread, id)
		c.reader.PauseFetchPartitions(map[string][]int32{id.topic: {id.partition}})
	case ok:
		c.unread[id] = offsetRange{next, s.end}
	}
}
