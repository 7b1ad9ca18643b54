package metrics

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/ottla-dev/ottla/broker/internal/lag"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A share selects the brokers that a page covers, each with the partitions that it leads and the groups
// that it coordinates. [metadata.NoLeader] stands for what belongs to no broker, such as a partition
// without a leader.
type share func(broker int32) bool

// ownShare divides the cluster among its nodes, so that a sum over them counts everything once.
func ownShare(node Snapshot) share {
	return func(broker int32) bool { return broker == node.ID || broker == metadata.NoLeader && node.Quorum.Active }
}

func wholeCluster(int32) bool { return true }

// exporter reports the metrics of kafka_exporter, under the same names.
func (s *scrape) exporter(ctx context.Context, node Snapshot, mine share) {
	survey := node.Surveyor.Survey(ctx, node.Image, mine)
	// Without a quorum the metadata may be out of date, and lack whole topics.
	s.gauge("ottla_scrape_partial", "1 if offsets or lag are missing from this page, or its metadata may be stale.")(
		count(survey.Partial || node.Quorum.LeaderID < 0))
	unanswered := s.gauge("ottla_scrape_unanswered", "1 for a broker that was asked for this page in vain.", "broker")
	for _, broker := range slices.Sorted(maps.Keys(survey.Unanswered)) {
		unanswered(1, strconv.Itoa(int(broker)))
		s.comment(fmt.Sprintf("broker %d: %v", broker, survey.Unanswered[broker]))
	}
	s.brokers(node.Image, mine)
	s.topics(node.Image, survey, mine)
	s.consumerGroups(node.Image, survey)
}

func (s *scrape) brokers(image *metadata.Image, mine share) {
	info := s.gauge("kafka_broker_info", "1 for a broker that serves.", "id", "address")
	var serving int64
	for _, b := range image.Brokers() {
		serving += count(!b.Fenced)
		if !b.Fenced && mine(b.ID) && len(b.Endpoints) > 0 {
			info(1, strconv.Itoa(int(b.ID)), net.JoinHostPort(b.Endpoints[0].Host, strconv.Itoa(int(b.Endpoints[0].Port))))
		}
	}
	if mine(metadata.NoLeader) {
		s.gauge("kafka_brokers", "Brokers that serve.")(serving)
	}
}

func (s *scrape) topics(image *metadata.Image, survey *lag.Survey, mine share) {
	each := func(name, help string) family {
		return s.gauge("kafka_topic_partition_"+name, help, "topic", "partition")
	}
	partitions := s.gauge("kafka_topic_partitions", "Partitions of the topic.", "topic")
	end := each("current_offset", "The high watermark.")
	start := each("oldest_offset", "The first offset.")
	leader := each("leader", "The leader's id, or -1.")
	replicas := each("replicas", "Replicas.")
	inSync := each("in_sync_replica", "Replicas in sync.")
	preferred := each("leader_is_preferred", "1 if the first replica leads.")
	underReplicated := each("under_replicated_partition", "1 if a replica is out of sync.")
	for topic := range image.Topics() {
		for i, p := range topic.Partitions() {
			if !mine(p.Leader) {
				continue
			}
			if i == 0 {
				partitions(int64(topic.PartitionCount()), topic.Name)
			}
			labels := []string{topic.Name, strconv.Itoa(int(i))}
			leader(int64(p.Leader), labels...)
			replicas(int64(len(p.Replicas)), labels...)
			inSync(int64(len(p.ISR)), labels...)
			preferred(count(p.Leader == p.Replicas[0]), labels...)
			underReplicated(count(isUnderReplicated(p)), labels...)
			if reading, ok := survey.Reading(topic, i, lag.NoOffset); ok {
				start(reading.Start, labels...)
				end(reading.End, labels...)
			}
		}
	}
}

// isUnderReplicated does not count the replicas that a move is still adding.
func isUnderReplicated(p *metadata.Partition) bool { return len(p.ISR) < len(p.Replicas)-len(p.Adding) }

func (s *scrape) consumerGroups(image *metadata.Image, survey *lag.Survey) {
	const prefix = "kafka_consumergroup_"
	each := []string{"consumergroup", "topic", "partition"}
	members := s.gauge(prefix+"members", "Members of the group.", each[0])
	committed := s.gauge(prefix+"current_offset", "The committed offset, or -1.", each...)
	committedSum := s.gauge(prefix+"current_offset_sum", "The sum of a topic's committed offsets.", each[:2]...)
	behind := s.gauge(prefix+"lag", "Offsets from the commit, or else the first offset, to the high watermark.", each...)
	behindSum := s.gauge(prefix+"lag_sum", "The sum of the lag in a topic.", each[:2]...)
	age := s.block("gauge", prefix+"lag_seconds", "The age of the first record that is not committed, or 0.", each...)
	pastEnd := s.gauge("ottla_group_offsets_past_end", "Partitions whose committed offset lies past their end.", each[:2]...)
	for _, g := range survey.Groups {
		id := string(g.ID)
		members(int64(g.Members), id)
		for topic, groupOffsets := range g.OffsetsByTopic(image) {
			var offsetTotal, lagTotal, pastEndTotal int64
			complete := true
			for i, offset := range groupOffsets {
				labels := []string{id, topic.Name, strconv.Itoa(i)}
				committed(offset.Committed, labels...)
				if offset.Unread == lag.NoOffset {
					behind(-1, labels...)
					continue
				}
				offsetTotal += max(offset.Committed, 0)
				reading, ok := survey.Reading(topic, int32(i), offset.Unread)
				if !ok {
					complete = false
					continue
				}
				offsets := offset.Lag(reading)
				behind(offsets, labels...)
				if offsets < 0 {
					// A negative lag is counted separately. In the sum it would hide the lag of other
					// partitions.
					pastEndTotal++
					continue
				}
				lagTotal += offsets
				if reading.AgeMillis >= 0 {
					age.fraction(float64(reading.AgeMillis)/1000, labels...)
				}
			}
			committedSum(offsetTotal, id, topic.Name)
			pastEnd(pastEndTotal, id, topic.Name)
			// A sum that lacks some partitions would look as if the group had caught up.
			if complete {
				behindSum(lagTotal, id, topic.Name)
			}
		}
	}
}
