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
	// pollPatience is how long a poll waits before we look into why nothing comes.
	pollPatience = 500 * time.Millisecond
	// discoveryInterval is how often a follower looks for new partitions.
	discoveryInterval = 2 * time.Second
)

// A consumption is one run of "ottla consume".
type consumption struct {
	from, to        position
	follow          bool
	count           int64
	partitions      []int32
	group           string
	readCommitted   bool
	readUncommitted bool
	layout          layoutFlags

	*session
	topics  []string
	reader  *kgo.Client
	printer *recordPrinter
	unread  map[partitionID]span // of the partitions that have not reached their end
}

func newConsumeCommand(a *app) *cobra.Command {
	var c consumption
	cmd := &cobra.Command{
		Use:   "consume TOPIC...",
		Short: "Print the records of topics",
		Long: `Print the records of topics, from their start to their present end.

The records of aborted transactions are left out, and a partition ends where an open one begins.

On a terminal, what is not printable is escaped. Into a pipe or a file, the bytes go as they are.

` + positionHelp,
		Example: `  ottla consume orders
  ottla consume orders --from -10 --follow --keys --headers
  ottla consume orders --from 2h --to 1h --output json
  ottla consume orders --format '%p/%o %k=%v{hex}\n'
  ottla consume orders --group audit --count 100`,
		Args: names(1, unlimited), ValidArgsFunction: a.complete((*session).topicNames),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := c.prepare(cmd); err != nil {
				return err
			}
			c.printer, err = c.layout.printer(cmd, a.format.isJSON())
			if err != nil {
				return err
			}
			c.session, err = a.open(cmd)
			if err != nil {
				return err
			}
			defer c.close()
			c.topics = distinct(args)
			err = unlessClosed(c.run(cmd.Context()))
			if c.follow && errors.Is(err, context.Canceled) {
				return nil // that is how following ends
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
	offer(cmd, "from", "start", "end")
	completeFlag(cmd, "group", a.complete((*session).groupNames))
	return cmd
}

func (c *consumption) prepare(cmd *cobra.Command) error {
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
		c.to = position{kind: beforeEnd}
	}
	c.readCommitted = c.readCommitted && !c.readUncommitted
	return errors.Join(exclusive(cmd, "to", "follow"), exclusive(cmd, "to", "group"), exclusive(cmd, "partition", "group"),
		exclusive(cmd, "read-committed", "read-uncommitted"))
}

func (c *consumption) run(ctx context.Context) (err error) {
	options, err := c.plan(ctx)
	if err != nil || !c.follow && len(c.unread) == 0 {
		return err
	}
	// Markers take offsets too, and one may be the last of a partition.
	options = append(options, kgo.KeepControlRecords(), kgo.FetchMaxWait(pollPatience), kgo.FetchIsolationLevel(c.isolation()))
	// A whole reply has to arrive within one deadline, also over a slow link.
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

func (c *consumption) isolation() kgo.IsolationLevel {
	if c.readCommitted {
		return kgo.ReadCommitted()
	}
	return kgo.ReadUncommitted()
}

// plan finds out what there is to read, and returns the options that make a client read it.
func (c *consumption) plan(ctx context.Context) ([]kgo.Opt, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	ids, err := c.chosenPartitions(ctx)
	if err != nil {
		return nil, err
	}
	if c.group != "" {
		return []kgo.Opt{
			kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topics...), kgo.ConsumeStartOffset(c.from.inAnyPartition()),
			kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(),
			kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		}, nil
	}
	held, err := c.readable(ctx, ids)
	if err != nil {
		return nil, err
	}
	starts, startErr := c.locate(ctx, c.from, held)
	ends, endErr := c.locate(ctx, c.to, held)
	if err := errors.Join(startErr, endErr); err != nil {
		return nil, err
	}
	c.unread = make(map[partitionID]span)
	for _, id := range ids {
		if c.follow {
			c.unread[id] = span{starts[id], math.MaxInt64}
		} else if starts[id] < ends[id] {
			c.unread[id] = span{starts[id], ends[id]}
		}
	}
	return []kgo.Opt{kgo.ConsumePartitions(startsOf(c.unread))}, nil
}

// readable returns the part of each partition that can be read now. A run that does not follow says so
// if that is not all, or its output would pass for the whole topic.
func (c *consumption) readable(ctx context.Context, ids []partitionID) (map[partitionID]span, error) {
	if !c.readCommitted || c.follow {
		return c.spans(ctx, ids, c.readCommitted)
	}
	// These come first, so that a record which is written meanwhile does not seem to be held back.
	ends, err := c.listOffsets(ctx, ids, latestOffset, false)
	if err != nil {
		return nil, err
	}
	held, err := c.spans(ctx, ids, c.readCommitted)
	if err != nil {
		return nil, err
	}
	blocked := slices.DeleteFunc(slices.Clone(ids), func(id partitionID) bool { return held[id].end >= ends[id] })
	if len(blocked) > 0 {
		warn(c.cmd, "an open transaction holds back the end of %s, such as %s from offset %d: "+
			"wait for it with --follow, or give --read-uncommitted", counted(len(blocked), "partition"), blocked[0], held[blocked[0]].end)
	}
	return held, nil
}

func (c *consumption) chosenPartitions(ctx context.Context) ([]partitionID, error) {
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

func startsOf(spans map[partitionID]span) map[string]map[int32]kgo.Offset {
	starts := make(map[string]map[int32]kgo.Offset)
	for id, s := range spans {
		if starts[id.topic] == nil {
			starts[id.topic] = make(map[int32]kgo.Offset)
		}
		starts[id.topic][id.partition] = kgo.NewOffset().At(s.start)
	}
	return starts
}

func (c *consumption) read(ctx context.Context) error {
	var bar *progress
	total := c.remaining()
	// Beside records on the screen, or a pipe that may put them there, a bar would be in the way.
	if !c.follow && sizeOf(c.cmd.OutOrStdout()) != unknownTotal {
		bar = newProgress(c.cmd.ErrOrStderr(), "consuming", total, false)
		defer bar.end()
	}
	heard, discovered := time.Now(), time.Now()
	for c.count > 0 && (c.follow || len(c.unread) > 0) {
		polled, err := c.poll(ctx)
		switch {
		case err != nil:
			return err
		case c.follow && time.Since(discovered) > discoveryInterval:
			err, discovered = c.discover(ctx), time.Now()
		case c.follow:
		case polled > 0 || c.skipInvisible(ctx):
			heard = time.Now()
			bar.set(total - c.remaining())
		case time.Since(heard) > c.timeout:
			err = fmt.Errorf("read %s: %w", sortedIDs(c.unread)[0], context.DeadlineExceeded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remaining counts offsets, and means nothing while following.
func (c *consumption) remaining() (offsets int64) {
	for _, s := range c.unread {
		offsets += s.end - s.start
	}
	return offsets
}

// poll prints the records that come within pollPatience, and returns how many it has seen.
func (c *consumption) poll(ctx context.Context) (int, error) {
	brief, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	fetches := c.reader.PollFetches(brief)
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
	return len(taken), errors.Join(ctx.Err(), c.fatalOf(fetches))
}

// fatalOf returns the first error that the client will not get over by itself.
func (c *consumption) fatalOf(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		_, lostData := errors.AsType[*kgo.ErrDataLoss](f.Err)
		_, lostGroup := errors.AsType[*kgo.ErrGroupSession](f.Err)
		switch {
		case errors.Is(f.Err, context.DeadlineExceeded), errors.Is(f.Err, context.Canceled):
		case lostData, lostGroup && codeOf(f.Err) != exitDenied && !isLasting(f.Err):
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
func (c *consumption) advance(id partitionID, next int64) {
	switch s, ok := c.unread[id]; {
	case ok && next >= s.end:
		delete(c.unread, id)
		c.reader.PauseFetchPartitions(map[string][]int32{id.topic: {id.partition}})
	case ok:
		c.unread[id] = span{next, s.end}
	}
}
