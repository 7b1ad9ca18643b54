package conformance

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// rightsTable says who may call what. Every advertised version of every API needs a row.
func rightsTable() []rightsRow {
	return slices.Concat(recordRights(), topicRights(), configRights(), groupRights(), transactionRights(), clusterRights())
}

// needs returns a row. Where several rights are missing, the refusal is that of the first.
func needs(s span, request func(*scene) kmsg.Request, rights ...right) rightsRow {
	return rightsRow{span: s, request: request, needs: rights}
}

func (r rightsRow) as(variant string) rightsRow {
	r.variant = "/" + variant
	return r
}

func (r rightsRow) meeting(served *kerr.Error) rightsRow {
	r.served = served
	return r
}

func (r rightsRow) onBrokerOnly() rightsRow {
	r.brokerOnly = true
	return r
}

func (r rightsRow) onControllerOnly() rightsRow {
	r.controllerOnly = true
	return r
}

func ofTopic(op kmsg.ACLOperation) right       { return right{op: op, kind: onTopic} }
func ofGroup(op kmsg.ACLOperation) right       { return right{op: op, kind: onGroup} }
func ofCluster(op kmsg.ACLOperation) right     { return right{op: op, kind: onCluster} }
func ofTransaction(op kmsg.ACLOperation) right { return right{op: op, kind: onTransaction} }

func (r right) orElse(refusal *kerr.Error) right {
	r.refusal = refusal
	return r
}

func always(request func() kmsg.Request) func(*scene) kmsg.Request {
	return func(*scene) kmsg.Request { return request() }
}

func recordRights() []rightsRow {
	epochEnd := func(s *scene) kmsg.Request {
		return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: s.topic.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}},
		}}}
	}
	idempotent := always(func() kmsg.Request { return kmsg.NewPtrInitProducerIDRequest() })
	asNode := ofCluster(mayActAsNode).orElse(kerr.TopicAuthorizationFailed)
	return []rightsRow{
		needs(all(kmsg.Produce), func(s *scene) kmsg.Request {
			encoder := client{key: kmsg.Produce, version: s.version}
			return produceRequest(s.topic, 0, encoder.encode(valued("a")))
		}, ofTopic(mayWrite)),
		needs(all(kmsg.Fetch), func(s *scene) kmsg.Request { return fetchRequest(s.topic, partitionOffset{0, 0}) },
			ofTopic(mayRead)).onBrokerOnly(), // Kafka's controllers fetch its metadata with it
		needs(all(kmsg.Fetch), func(s *scene) kmsg.Request {
			request := fetchRequest(s.topic, partitionOffset{0, 0})
			request.ReplicaID = 7
			if s.version >= 15 {
				request.ReplicaState.ID = 7
			}
			return request
		}, asNode).as("AsFollower").onBrokerOnly().meeting(kerr.NotLeaderForPartition),
		needs(all(kmsg.ListOffsets), func(s *scene) kmsg.Request { return listOffsetsRequest(s.topic.name, 0, latestOffset) },
			ofTopic(mayDescribe)),
		needs(all(kmsg.OffsetForLeaderEpoch), epochEnd, ofTopic(mayDescribe)),
		needs(all(kmsg.OffsetForLeaderEpoch), epochEnd, asNode).as("AsFollower"),
		needs(all(kmsg.DeleteRecords), func(s *scene) kmsg.Request {
			return &kmsg.DeleteRecordsRequest{TimeoutMillis: forever, Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: s.topic.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}}},
			}}
		}, ofTopic(mayDelete)),
		needs(all(kmsg.DescribeProducers), func(s *scene) kmsg.Request {
			return &kmsg.DescribeProducersRequest{
				Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
			}
		}, ofTopic(mayRead)),
		needs(all(kmsg.InitProducerID), func(s *scene) kmsg.Request {
			s.admin.newProducer() // Kafka fetches its first block of ids on demand
			return idempotent(s)
		}, ofTopic(mayWrite).orElse(kerr.ClusterAuthorizationFailed)),
		needs(all(kmsg.InitProducerID), func(s *scene) kmsg.Request {
			s.admin.newProducer()
			return idempotent(s)
		}, ofCluster(kmsg.ACLOperationIdempotentWrite)).as("ByClusterRight"),
	}
}

// existing returns a topic that a request may change or delete.
func (s *scene) existing() topic {
	if !s.allowed {
		return s.topic
	}
	return s.admin.createTopic(topicSpec(s.fresh(), 1))
}

// unused returns a name for a request to create. A refusal must not show that it is taken.
func (s *scene) unused() string {
	if !s.allowed {
		return s.topic.name
	}
	return s.fresh()
}

func topicRights() []rightsRow {
	create := func(s *scene) kmsg.Request { return createTopicsRequest(topicSpec(s.unused(), 1)) }
	remove := func(s *scene) kmsg.Request {
		name := s.existing().name
		return &kmsg.DeleteTopicsRequest{
			TimeoutMillis: forever, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{byName(name)},
		}
	}
	return []rightsRow{
		needs(all(kmsg.Metadata), func(s *scene) kmsg.Request {
			request := metadataRequest(s.topic.name)
			request.IncludeTopicAuthorizedOperations = true
			return request
		}, ofTopic(mayDescribe)),
		needs(all(kmsg.Metadata), func(s *scene) kmsg.Request {
			request := metadataRequest(s.prefix + "-new" + strconv.Itoa(int(s.version)))
			request.AllowAutoTopicCreation = true
			return request
		}, ofTopic(mayDescribe), ofTopic(mayCreate)).as("Creating").meeting(differs(kerr.UnknownTopicOrPartition, nil)),
		needs(all(kmsg.DescribeTopicPartitions), func(s *scene) kmsg.Request { return describeTopicPartitionsRequest(s.topic.name) },
			ofTopic(mayDescribe)),
		needs(all(kmsg.CreateTopics), create, ofTopic(mayCreate)),
		needs(all(kmsg.CreateTopics), create, ofCluster(mayCreate).orElse(kerr.TopicAuthorizationFailed)).as("ByClusterRight"),
		needs(all(kmsg.DeleteTopics), remove, ofTopic(mayDelete)),
		needs(latest(kmsg.DeleteTopics), remove, ofCluster(mayDelete).orElse(kerr.TopicAuthorizationFailed)).as("ByClusterRight"),
		needs(all(kmsg.CreatePartitions), func(s *scene) kmsg.Request {
			return &kmsg.CreatePartitionsRequest{TimeoutMillis: forever, Topics: []growth{growTo(s.existing().name, 2)}}
		}, ofTopic(mayAlter)),
	}
}

func configRights() (rows []rightsRow) {
	for _, kind := range []struct {
		variant  string
		of       func(kmsg.ACLOperation) right
		resource func(*scene) resource
		setting  string
	}{
		{"Topic", ofTopic, func(s *scene) resource { return topicResource(s.topic.name) }, "flush.ms=9000"},
		{"Broker", ofCluster, func(*scene) resource { return brokerResource("") }, "min.insync.replicas=1"},
		{"Group", ofGroup, func(s *scene) resource { return resource{kmsg.ConfigResourceTypeGroupConfig, s.group} },
			"consumer.session.timeout.ms=50000"},
	} {
		if kind.variant == "Group" && target.product == harness.Kafka39 {
			continue // it has no group configs
		}
		describeRow := needs(all(kmsg.DescribeConfigs),
			func(s *scene) kmsg.Request { return describeConfigsRequest(kind.resource(s)) },
			kind.of(mayDescribeConfigs)).as(kind.variant)
		if kind.variant == "Group" {
			describeRow = describeRow.onBrokerOnly()
		}
		rows = append(rows, describeRow,
			needs(all(kmsg.AlterConfigs), func(s *scene) kmsg.Request {
				request := alterConfigsRequest(kind.resource(s), kind.setting)
				request.ValidateOnly = true
				return request
			}, kind.of(mayAlterConfigs)).as(kind.variant),
			needs(all(kmsg.IncrementalAlterConfigs), func(s *scene) kmsg.Request {
				return editRequest(kind.resource(s), editOf(opSet, kind.setting))
			}, kind.of(mayAlterConfigs)).as(kind.variant))
	}
	return append(rows, needs(all(kmsg.ListConfigResources), always(kmsg.ListConfigResources.Request), ofCluster(mayDescribeConfigs)))
}

func groupRights() []rightsRow {
	stranger := func(s *scene) *member {
		return s.admin.newMember(s.group).with(func(m *member) { m.id, m.generation, m.protocol = "nobody", 1, new("first") })
	}
	find := func(kind int8, key func(*scene) string) func(*scene) kmsg.Request {
		return func(s *scene) kmsg.Request {
			if s.allowed && kind == 1 {
				s.producer()
			}
			return &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: key(s), CoordinatorKeys: []string{key(s)}}
		}
	}
	return []rightsRow{
		needs(all(kmsg.FindCoordinator), find(0, func(s *scene) string { return s.group }), ofGroup(mayDescribe)),
		needs(all(kmsg.FindCoordinator).since(1), find(1, func(s *scene) string { return s.transaction }),
			ofTransaction(mayDescribe)).as("Transaction"),
		needs(all(kmsg.JoinGroup), func(s *scene) kmsg.Request { return stranger(s).joinRequest() },
			ofGroup(mayRead)).meeting(kerr.UnknownMemberID),
		needs(all(kmsg.SyncGroup), func(s *scene) kmsg.Request { return stranger(s).syncRequest() },
			ofGroup(mayRead)).meeting(kerr.UnknownMemberID),
		needs(all(kmsg.Heartbeat), func(s *scene) kmsg.Request {
			return &kmsg.HeartbeatRequest{Group: s.group, MemberID: "nobody"}
		}, ofGroup(mayRead)).meeting(kerr.UnknownMemberID),
		needs(all(kmsg.LeaveGroup), func(s *scene) kmsg.Request {
			return &kmsg.LeaveGroupRequest{
				Group: s.group, MemberID: "nobody", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "nobody"}},
			}
		}, ofGroup(mayRead)).meeting(kerr.UnknownMemberID),
		needs(all(kmsg.OffsetCommit), func(s *scene) kmsg.Request {
			return s.admin.outsider(s.group).commitRequest(s.topic, partitionOffset{0, 1})
		}, ofGroup(mayRead), ofTopic(mayRead)),
		needs(all(kmsg.OffsetFetch), func(s *scene) kmsg.Request {
			return &kmsg.OffsetFetchRequest{
				Group: s.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
				Groups: []kmsg.OffsetFetchRequestGroup{{Group: s.group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{
					{Topic: s.topic.name, TopicID: s.topic.id, Partitions: []int32{0}},
				}}},
			}
		}, ofGroup(mayDescribe), ofTopic(mayDescribe)),
		needs(all(kmsg.OffsetDelete), func(s *scene) kmsg.Request {
			return &kmsg.OffsetDeleteRequest{Group: s.group, Topics: []kmsg.OffsetDeleteRequestTopic{
				{Topic: s.topic.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
			}}
		}, ofGroup(mayDelete), ofTopic(mayRead)),
		needs(all(kmsg.DescribeGroups), func(s *scene) kmsg.Request {
			return &kmsg.DescribeGroupsRequest{Groups: []string{s.group}, IncludeAuthorizedOperations: true}
		}, ofGroup(mayDescribe)),
		needs(all(kmsg.ListGroups), always(kmsg.ListGroups.Request)),
		needs(all(kmsg.DeleteGroups), func(s *scene) kmsg.Request {
			if s.allowed {
				s.admin.ok("commit", s.admin.outsider(s.group).commit(s.topic, 0, 0))
			}
			return &kmsg.DeleteGroupsRequest{Groups: []string{s.group}}
		}, ofGroup(mayDelete)),
		needs(all(kmsg.ConsumerGroupHeartbeat), func(s *scene) kmsg.Request { return s.joinConsumerGroup() },
			ofGroup(mayRead), ofTopic(mayDescribe)),
		needs(all(kmsg.ConsumerGroupDescribe), func(s *scene) kmsg.Request {
			s.assignTopic()
			return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.group}, IncludeAuthorizedOperations: true}
		}, ofGroup(mayDescribe), ofTopic(mayDescribe)),
	}
}

func (s *scene) joinConsumerGroup() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: s.group, MemberID: "member", RebalanceTimeoutMillis: forever,
		SubscribedTopicNames: []string{s.topic.name}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

// assignTopic gives the group a member that has the topic, unless that is one which does not exist.
func (s *scene) assignTopic() {
	if !s.admin.exists(s.topic.name) {
		return
	}
	s.admin.eventually("the topic is assigned", func() bool {
		assignment := call[*kmsg.ConsumerGroupHeartbeatResponse](s.admin, s.joinConsumerGroup()).Assignment
		return assignment != nil && len(assignment.Topics) > 0
	})
}

// producer returns a new epoch of the scene's transactional id, once that has no transaction.
func (s *scene) producer() (p producer) {
	s.admin.eventually("the transactional id has a producer", func() bool {
		if s.admin.findCoordinator(1, s.transaction).ErrorCode != 0 {
			return false
		}
		response := call[*kmsg.InitProducerIDResponse](s.admin, s.initTransactions())
		p = producer{response.ProducerID, response.ProducerEpoch}
		return response.ErrorCode == 0
	})
	return p
}

func (s *scene) initTransactions() *kmsg.InitProducerIDRequest {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &s.transaction, forever
	return request
}

func (s *scene) addPartition(p producer) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: s.transaction, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: s.transaction, ProducerID: p.id, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
		}},
	}
}

func (s *scene) addOffsets(p producer) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: s.transaction, ProducerID: p.id, ProducerEpoch: p.epoch, Group: s.group}
}

// begin opens a transaction on the scene's topic.
func (s *scene) begin() producer {
	p := s.producer()
	equal(s.admin, "add a partition", errorsIn(call[kmsg.Response](s.admin, s.addPartition(p))), []*kerr.Error{})
	return p
}

// prepared returns what prepare does, for a request that will get far enough to need it.
func (s *scene) prepared(prepare func() producer) producer {
	if !s.allowed {
		return producer{}
	}
	s.transaction = s.fresh()
	return prepare()
}

func transactionRights() []rightsRow {
	write := ofTransaction(mayWrite)
	add := func(s *scene) kmsg.Request { return s.addPartition(s.prepared(s.producer)) }
	marker := func(s *scene) kmsg.Request {
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: 1 << 40, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
		}}}
	}
	return []rightsRow{
		needs(all(kmsg.InitProducerID), func(s *scene) kmsg.Request {
			s.prepared(s.producer)
			return s.initTransactions()
		}, write).as("Transactional"),
		needs(all(kmsg.Produce).since(3), func(s *scene) kmsg.Request {
			b := batchOf("a").from(s.prepared(s.begin), 0).with(func(b *batch) { b.Attributes |= transactionalFlag })
			request := produceRequest(s.topic, 0, b.encode())
			request.TransactionID = &s.transaction
			return request
		}, write, ofTopic(mayWrite)).as("Transactional"),
		needs(all(kmsg.AddPartitionsToTxn).until(3), add, write, ofTopic(mayWrite)),
		needs(all(kmsg.AddPartitionsToTxn).since(4), add, ofCluster(mayActAsNode)).as("AsBroker"),
		needs(all(kmsg.AddOffsetsToTxn), func(s *scene) kmsg.Request { return s.addOffsets(s.prepared(s.producer)) },
			write, ofGroup(mayRead)),
		needs(all(kmsg.TxnOffsetCommit), func(s *scene) kmsg.Request {
			p := s.prepared(s.producer)
			if s.allowed {
				s.admin.ok("add offsets", call[*kmsg.AddOffsetsToTxnResponse](s.admin, s.addOffsets(p)).ErrorCode)
			}
			return &kmsg.TxnOffsetCommitRequest{
				TransactionalID: s.transaction, Group: s.group, ProducerID: p.id, ProducerEpoch: p.epoch, Generation: -1,
				Topics: []kmsg.TxnOffsetCommitRequestTopic{{
					Topic: s.topic.name, TopicID: s.topic.id,
					Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{LeaderEpoch: -1}},
				}},
			}
		}, write, ofGroup(mayRead), ofTopic(mayRead)),
		needs(all(kmsg.EndTxn), func(s *scene) kmsg.Request {
			p := s.prepared(s.begin)
			return &kmsg.EndTxnRequest{TransactionalID: s.transaction, ProducerID: p.id, ProducerEpoch: p.epoch}
		}, write),
		needs(all(kmsg.WriteTxnMarkers), marker, ofCluster(mayActAsNode)),
		needs(all(kmsg.WriteTxnMarkers).since(1), marker, ofCluster(mayAlter)).as("AsAdministrator"),
		needs(all(kmsg.DescribeTransactions), func(s *scene) kmsg.Request {
			s.prepared(s.producer)
			return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.transaction}}
		}, ofTransaction(mayDescribe)),
		needs(all(kmsg.ListTransactions), func(s *scene) kmsg.Request {
			s.admin.eventually("the coordinators have loaded", func() bool {
				return len(errorsIn(call[kmsg.Response](s.admin, kmsg.NewPtrListTransactionsRequest()))) == 0
			})
			return kmsg.NewPtrListTransactionsRequest()
		}),
	}
}

func clusterRights() []rightsRow {
	alter, describe := ofCluster(mayAlter), ofCluster(mayDescribe)
	describeCluster := func(s *scene) kmsg.Request {
		request := kmsg.NewPtrDescribeClusterRequest()
		if s.onController {
			request.EndpointType = controllerEndpoints
		}
		return request
	}
	someACL := func(s *scene) aclBinding { return allow(mayRead, onTopic, s.prefix) }
	return []rightsRow{
		needs(all(kmsg.ApiVersions), always(func() kmsg.Request { return apiVersionsRequest() })),
		needs(all(kmsg.DescribeCluster), describeCluster).onBrokerOnly(),
		needs(all(kmsg.DescribeCluster).since(1), describeCluster, alter).as("Controllers").onControllerOnly(),
		// Before version 3 a refusal is an empty list, which has a case of its own.
		needs(all(kmsg.DescribeLogDirs).until(2), always(kmsg.DescribeLogDirs.Request)).as("Old"),
		needs(all(kmsg.DescribeLogDirs).since(3), always(kmsg.DescribeLogDirs.Request), describe),
		needs(all(kmsg.AlterReplicaLogDirs), func(s *scene) kmsg.Request {
			return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
				Dir: "/no/such/directory", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
			}}}
		}, alter).meeting(kerr.LogDirNotFound),
		needs(all(kmsg.ElectLeaders), func(s *scene) kmsg.Request {
			return &kmsg.ElectLeadersRequest{
				TimeoutMillis: forever, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: s.topic.name, Partitions: []int32{0}}},
			}
		}, alter).meeting(kerr.ElectionNotNeeded),
		needs(all(kmsg.AlterPartitionAssignments), func(s *scene) kmsg.Request {
			request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
			request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
				Topic: s.topic.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{nodeID}}},
			}}
			return request
		}, alter),
		needs(all(kmsg.ListPartitionReassignments), always(kmsg.ListPartitionReassignments.Request), describe),
		needs(all(kmsg.DescribeQuorum), always(func() kmsg.Request {
			return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
				{Topic: metadataLog, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
			}}
		}), describe),
		needs(all(kmsg.UpdateFeatures), always(func() kmsg.Request {
			return &kmsg.UpdateFeaturesRequest{TimeoutMillis: forever, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
				{Feature: "no.such.feature", MaxVersionLevel: 1, UpgradeType: 1},
			}}
		}), alter).meeting(kerr.InvalidUpdateVersion),
		needs(all(kmsg.UnregisterBroker), always(func() kmsg.Request { return &kmsg.UnregisterBrokerRequest{BrokerID: 7} }),
			alter).meeting(kerr.BrokerIDNotRegistered),
		needs(all(kmsg.UnregisterController), always(func() kmsg.Request { return &kmsg.UnregisterControllerRequest{ControllerID: 7} }),
			alter).meeting(kerr.ControllerIDNotRegistered),
		needs(all(kmsg.AddRaftVoter), always(func() kmsg.Request {
			return &kmsg.AddRaftVoterRequest{ClusterID: new("other"), TimeoutMillis: forever, VoterID: 7}
		}), alter).meeting(kerr.InconsistentClusterID),
		needs(all(kmsg.RemoveRaftVoter), always(func() kmsg.Request {
			return &kmsg.RemoveRaftVoterRequest{ClusterID: new("other"), VoterID: 7}
		}), alter).meeting(kerr.InconsistentClusterID),

		needs(all(kmsg.DescribeACLs), func(s *scene) kmsg.Request { return describeACLsRequest(someACL(s).filter()) }, describe),
		needs(all(kmsg.CreateACLs), func(s *scene) kmsg.Request { return createACLsRequest(someACL(s)) }, alter),
		needs(all(kmsg.DeleteACLs), func(s *scene) kmsg.Request {
			return &kmsg.DeleteACLsRequest{Filters: []aclFilter{someACL(s).filter()}}
		}, alter),
		needs(all(kmsg.DescribeClientQuotas), always(kmsg.DescribeClientQuotas.Request), ofCluster(mayDescribeConfigs)),
		needs(all(kmsg.AlterClientQuotas), func(s *scene) kmsg.Request {
			return alterQuotasRequest(entity{"user": &s.prefix}, setQuota(produceRate, 1000))
		}, ofCluster(mayAlterConfigs)),
		needs(all(kmsg.DescribeUserSCRAMCredentials), func(s *scene) kmsg.Request {
			return &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: s.prefix}}}
		}, describe).onBrokerOnly().meeting(kerr.ResourceNotFound),
		needs(all(kmsg.AlterUserSCRAMCredentials), func(s *scene) kmsg.Request {
			return &kmsg.AlterUserSCRAMCredentialsRequest{
				Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: s.prefix, Mechanism: 1}},
			}
		}, alter).meeting(kerr.ResourceNotFound),
	}
}
