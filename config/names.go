package config

import (
	"maps"
	"slices"
	"strings"
)

// isKafkaOnly reports whether name is a broker setting of Kafka that the table lacks.
func isKafkaOnly(name string) bool {
	return slices.Contains(kafkaOnlyNames, name) ||
		slices.ContainsFunc(kafkaOnlyPrefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

func isKnown(name string) bool { return brokerSettings[name] != nil || isKafkaOnly(name) }

func unknownWarning(name string) string {
	hint := suggest(strings.TrimPrefix(name, "kafka_"),
		append(slices.Sorted(maps.Keys(brokerSettings)), kafkaOnlyNames...))
	if s := topicSettings[name]; s != nil && s.name != "" {
		hint = "; that is its name on a topic, and the broker's default is " + s.name
	}
	return "unknown setting " + quoteIfNeeded(name) + " is ignored" + hint
}

// suggest returns "; did you mean X?" for the closest of names, or "" if none is close enough.
func suggest(name string, names []string) string {
	name = truncate(name)
	nearest, least := "", len(name)/3+2
	for _, candidate := range names {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= least {
			continue
		}
		if d := editDistance(name, candidate); d < least {
			nearest, least = candidate, d
		}
	}
	if nearest == "" {
		return ""
	}
	return "; did you mean " + nearest + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

var kafkaOnlyPrefixes = strings.Fields(`
	confluent. delegation.token. group.consumer. group.share. group.streams. listener.name. remote.
	sasl. share. ssl. zookeeper.`)

var kafkaOnlyNames = strings.Fields(`
	add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
	alter.config.policy.class.name
	alter.log.dirs.replication.quota.window.num
	alter.log.dirs.replication.quota.window.size.seconds
	broker.id.generation.enable client.quota.callback.class config.providers
	controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
	controller.quorum.append.linger.ms
	controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms
	controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes
	controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms
	controller.quorum.retry.backoff.ms
	controller.socket.timeout.ms cordoned.log.dirs
	create.topic.policy.class.name delete.records.purgatory.purge.interval.requests
	early.start.listeners errors.deadletterqueue.auto.create.topics.enable
	errors.deadletterqueue.topic.name.prefix fetch.purgatory.purge.interval.requests
	follower.fetch.last.tiered.offset.enable group.coordinator.append.linger.ms
	group.coordinator.background.threads group.coordinator.cached.buffer.max.bytes
	group.coordinator.rebalance.protocols group.coordinator.threads
	initial.broker.registration.timeout.ms inter.broker.protocol.version
	kafka.metrics.polling.interval.secs kafka.metrics.reporters
	leader.imbalance.per.broker.percentage
	log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms
	log.flush.start.offset.checkpoint.interval.ms log.message.downconversion.enable
	log.message.format.version log.message.timestamp.difference.max.ms
	metadata.log.max.record.bytes.between.snapshots metadata.log.max.snapshot.interval.ms
	metadata.log.segment.bytes metadata.log.segment.ms metadata.max.idle.interval.ms
	metadata.max.retention.bytes metadata.max.retention.ms metric.reporters metrics.num.samples
	metrics.recording.level metrics.sample.window.ms num.replica.alter.log.dirs.threads
	offsets.commit.required.acks offsets.topic.compression.codec
	producer.purgatory.purge.interval.requests queued.max.request.bytes queued.max.requests
	quota.window.num replica.fetch.backoff.ms replica.fetch.min.bytes
	replica.high.watermark.checkpoint.interval.ms replica.socket.receive.buffer.bytes
	replica.socket.timeout.ms replication.quota.window.num replication.quota.window.size.seconds
	request.timeout.ms reserved.broker.max.id security.protocol
	security.providers socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
	socket.listen.backlog.size socket.receive.buffer.bytes
	telemetry.max.bytes transaction.abort.timed.out.transaction.cleanup.interval.ms
	transaction.remove.expired.transaction.cleanup.interval.ms transaction.two.phase.commit.enable
	unstable.api.versions.enable`)
