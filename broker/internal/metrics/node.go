package metrics

import (
	"strconv"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

func (s *scrape) node(node Snapshot) {
	node.Requests.collect(s)
	s.access(node.Access)
	s.diskTraffic()
	connections := s.gauge("kafka_server_socket_server_metrics_connection_count", "Open connections.", "listener")
	var sendfileBytes int64
	for _, listener := range node.Listeners {
		connections(listener.Connections, listener.Name)
		sendfileBytes += listener.SendfileBytes
	}
	s.gauge("ottla_request_memory_bytes", "Memory charged to requests and replies in flight.")(node.Memory.Bytes)
	s.gauge("ottla_request_memory_waiting", "Connections that wait for memory.")(node.Memory.Waiting)
	s.counter("ottla_request_memory_evictions_total", "Stalled connections closed to free memory.")(node.Memory.Evicted)
	if node.Image != nil {
		s.controller(node.Quorum, node.Image)
		s.balance(node.Quorum, node.Image)
	}
	if node.Replicas == nil {
		return
	}
	s.counter("ottla_fetch_sendfile_bytes_total", "Record bytes sent straight from files.")(sendfileBytes)
	s.gauge("kafka_server_fetchsessioncache_numincrementalfetchsessions", "Fetch sessions kept.")(int64(node.FetchSessions))
	s.traffic(node.Replicas)
	s.partitions(node.Replicas)
	s.groups(node.Groups)
	s.transactions(node.Transactions, node.Replicas)
	s.storage(node.Replicas)
	s.deleted(node.Replicas, node.PurgedForSpace)
}

func (s *scrape) traffic(replicas *replica.Manager) {
	topic := func(name, help string) family {
		return s.counter("kafka_server_brokertopicmetrics_"+name+"_total", help, "topic")
	}
	bytesIn := topic("bytesin", "Bytes of the batches stored as leader.")
	bytesOut := topic("bytesout", "Record bytes sent to consumers.")
	messagesIn := topic("messagesin", "Records stored as leader.")
	produces := topic("totalproducerequests", "Partitions produced to.")
	failedProduces := topic("failedproducerequests", "Partitions whose batch was refused.")
	fetches := topic("totalfetchrequests", "Partitions in fetch replies.")
	failedFetches := topic("failedfetchrequests", "Partitions in fetch replies with an error.")
	for t := range replicas.Traffic() {
		if protocol.IsDeletedName(t.Topic) {
			continue
		}
		bytesIn(t.BytesIn.Load(), t.Topic)
		bytesOut(t.BytesOut.Load(), t.Topic)
		messagesIn(t.MessagesIn.Load(), t.Topic)
		produces(t.Produces.Load(), t.Topic)
		failedProduces(t.FailedProduces.Load(), t.Topic)
		fetches(t.Fetches.Load(), t.Topic)
		failedFetches(t.FailedFetches.Load(), t.Topic)
	}
}

// partitions reports, as Kafka does, the size of every replica but the health of a partition only
// from its leader, so that sums over the cluster count each once.
func (s *scrape) partitions(replicas *replica.Manager) {
	each := func(name, help string) family { return s.gauge(name, help, "topic", "partition") }
	size := each("kafka_log_log_size", "Bytes in the replica's segments.")
	start := each("kafka_log_log_logstartoffset", "The replica's first offset.")
	end := each("kafka_log_log_logendoffset", "The offset after the replica's last.")
	replicaCount := each("kafka_cluster_partition_replicascount", "Replicas of a partition led here.")
	isrCount := each("kafka_cluster_partition_insyncreplicascount", "In-sync replicas of a partition led here.")
	atMin := each("kafka_cluster_partition_atminisr", "1 if led here with exactly min.insync.replicas in sync.")
	underMin := each("kafka_cluster_partition_underminisr", "1 if led here with fewer than min.insync.replicas in sync.")

	var hosted, led, offline, uncleanable, underReplicated, underMinISR int64
	for p := range replicas.Visible() {
		status := p.Status()
		labels := []string{p.ID().Topic, strconv.Itoa(int(p.ID().Partition))}
		state, leading := status.State, count(status.Leading)
		size(status.Size, labels...)
		start(status.Start, labels...)
		end(status.End, labels...)
		replicaCount(leading*int64(len(state.Replicas)), labels...)
		isrCount(leading*int64(len(state.ISR)), labels...)
		atMin(leading*count(len(state.ISR) == state.MinISR), labels...)
		underMin(leading*count(len(state.ISR) < state.MinISR), labels...)
		hosted++
		led += leading
		offline += count(status.Offline)
		uncleanable += count(p.Log() != nil && p.Log().Uncleanable())
		underReplicated += leading * count(isUnderReplicated(state))
		underMinISR += leading * count(len(state.ISR) < state.MinISR)
	}

	s.gauge("ottla_log_uncleanable_replicas", "Replicas whose last compaction failed.")(uncleanable)
	const prefix = "kafka_server_replicamanager_"
	s.gauge(prefix+"partitioncount", "Replicas on this broker.")(hosted)
	s.gauge(prefix+"leadercount", "Partitions led here.")(led)
	s.gauge(prefix+"offlinereplicacount", "Replicas whose log has failed.")(offline)
	s.gauge(prefix+"underreplicatedpartitions", "Partitions led here with a replica out of sync.")(underReplicated)
	s.gauge(prefix+"underminisrpartitioncount", "Partitions led here that refuse acks=all.")(underMinISR)
	shrinks, expands := replicas.ISRChanges()
	s.counter(prefix+"isrshrinks_total", "Times that an ISR led here lost members.")(shrinks)
	s.counter(prefix+"isrexpands_total", "Times that an ISR led here gained members.")(expands)
}

// controller reports the cluster's totals from the active controller only, and 0 elsewhere, because
// alerts sum them over all nodes.
func (s *scrape) controller(quorum controller.Status, image *metadata.Image) {
	if !quorum.Active {
		image = metadata.Empty()
	}
	var fenced, leaderless, misplaced int64
	for _, broker := range image.Brokers() {
		fenced += count(broker.Fenced)
	}
	for topic := range image.Topics() {
		for _, p := range topic.Partitions() {
			leaderless += count(p.Leader == metadata.NoLeader)
			misplaced += count(p.Leader != p.Replicas[0])
		}
	}
	const prefix = "kafka_controller_kafkacontroller_"
	s.gauge(prefix+"activecontrollercount", "1 on the active controller.")(count(quorum.Active))
	s.gauge(prefix+"activebrokercount", "Brokers that serve.")(int64(len(image.Brokers())) - fenced)
	s.gauge(prefix+"fencedbrokercount", "Registered brokers that do not serve.")(fenced)
	s.gauge(prefix+"globaltopiccount", "Topics in the cluster.")(int64(image.TopicCount()))
	s.gauge(prefix+"globalpartitioncount", "Partitions in the cluster.")(int64(image.PartitionCount()))
	s.gauge(prefix+"offlinepartitionscount", "Partitions without a leader.")(leaderless)
	s.gauge(prefix+"preferredreplicaimbalancecount", "Partitions not led by their preferred replica.")(misplaced)
	s.gauge("ottla_deleted_topics", "Deleted topics that can still be undeleted.")(int64(image.DeletedTopicCount()))
	s.counter("kafka_controller_controllerstats_uncleanleaderelections_total",
		"Elections by this process that may have lost records.")(int64(quorum.UncleanElections))

	s.gauge("ottla_metadata_stale", "1 while this node lacks metadata that it knows to be committed.")(count(quorum.Stale))
	if quorum.MetadataDir != "" {
		s.gauge("ottla_metadata_directory_stalled", "1 while the metadata directory's disk does not answer.", "directory")(
			count(quorum.MetadataDirStalled), quorum.MetadataDir)
	}

	const raft = "kafka_server_raftmetrics_"
	s.gauge(raft+"current_leader", "The node id of the quorum's leader, or -1.")(int64(quorum.LeaderID))
	s.gauge(raft+"current_state", "1 for this node's part in the quorum.", "current_state")(1, quorum.State)
	s.gauge(raft+"current_vote", "The node id that this node voted for in this term, or -1.")(int64(quorum.VoteID))
	s.gauge(raft+"log_end_offset", "The last entry of the metadata log that this node has.")(int64(quorum.LastIndex))
	s.gauge(raft+"commit_latency_avg", "Milliseconds that recent metadata entries took to commit.")(
		quorum.CommitLatency.Round(time.Millisecond).Milliseconds())
	s.gauge(raft+"current_epoch", "The quorum's term.")(int64(quorum.Term))
	s.gauge(raft+"high_watermark", "The last committed entry of the metadata log.")(int64(quorum.CommitIndex))

	const channel = "kafka_server_raftchannelmetrics_"
	s.counter(channel+"request_total", "Calls that this node made to controllers.")(quorum.Traffic.Requests)
	s.counter(channel+"response_total", "Calls to controllers that were answered.")(quorum.Traffic.Responses)
	s.counter(channel+"outgoing_byte_total", "Bytes of the calls to controllers.")(quorum.Traffic.BytesOut)
	s.counter(channel+"incoming_byte_total", "Bytes of the controllers' answers.")(quorum.Traffic.BytesIn)
}

// metadataRates reports the growth of the metadata log as Kafka does: the quorum's leader appends,
// and the others fetch.
func (s *scrape) metadataRates(quorum controller.Status, perSecond float64) {
	appended, fetched := 0.0, perSecond
	if quorum.State == "leader" {
		appended, fetched = perSecond, 0
	}
	s.block("gauge", "kafka_server_raftmetrics_append_records_rate", "Metadata entries a second, as leader.").fraction(appended)
	s.block("gauge", "kafka_server_raftmetrics_fetch_records_rate", "Metadata entries a second, from the leader.").fraction(fetched)
}

func count(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
