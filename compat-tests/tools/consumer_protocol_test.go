package tools

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// The group has a classic member and one with a regular expression, so it writes every kind of record.
func TestToolsAndDecodersReadAGroupOfTheConsumerProtocol(t *testing.T) {
	s := newShell(t)
	s.own.CreateTopic("orders", 2, nil)
	awaitStable := func(groupType string) {
		drive.Eventually(t, func(ctx context.Context) error {
			listed, err := s.own.Admin.ListGroupsByType(ctx, []string{groupType}, "Stable")
			if len(listed) == 0 {
				return errors.Join(err, fmt.Errorf("there is no stable group of type %s", groupType))
			}
			return nil
		})
	}
	drive.Franz(t, s.cluster, kgo.ClientID("old"), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"),
		kgo.HeartbeatInterval(100*time.Millisecond))
	awaitStable("classic")
	drive.Franz(t, s.cluster, kgo.ClientID("new"), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("ord.*"),
		kgo.ConsumeRegex(), kgo.ServerSideBalancer())
	awaitStable("consumer")

	s.want("groups --list", `^billing Consumer consumer`)
	s.want("consumer-groups --describe --group billing --members --verbose",
		`^billing .* old 1 \d+ orders:[01] \d+ orders:[01] false`, `^billing .* new 1 \d+ orders:[01] \d+ orders:[01] true`)
	const group = "configs --entity-type groups --entity-name billing "
	s.run(group + "--alter --add-config consumer.session.timeout.ms=50000")
	s.want(group+"--describe", "consumer.session.timeout.ms=50000")

	// Kafka hashes the group "billing" to this one of the 50 partitions.
	drive.Must(t, s.cluster.Node(1).Stop())
	s.match(s.dump("__consumer_offsets-9/*.log", "--offsets-decoder"),
		`"type":"3".*"epoch":\d+,"metadataHash":-?\d+`,
		`"type":"5".*"clientId":"old".*"sessionTimeoutMs":45000,"supportedProtocols":\[\{"name":"cooperative-sticky"`,
		`"type":"5".*"clientId":"new".*"subscribedTopicRegex":"[^"]*ord.*"classicMemberMetadata":null`,
		`"type":"6".*"assignmentEpoch":\d+,"assignmentTimestamp":\d{13}`,
		`"type":"7".*"topicPartitions":\[\{"topicId":"[\w-]{22}","partitions":\[[01]\]`,
		`"type":"8".*"state":1,.*"partitionsPendingRevocation":\[\{.*"assignmentEpochs":\[1\]`,
		`"type":"16".*"topics":\["orders"\]`)
}
