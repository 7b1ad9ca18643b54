package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const createTopicsName = "ottla.create.topics"

// A StartTopic is a topic that a broker creates as it starts, unless it exists.
type StartTopic struct {
	Name          string
	Partitions    int32
	Replicas      int16
	CleanupPolicy string // "" for the default
}

var createTopicsRow = &setting{
	name: createTopicsName, kind: list,
	valid: rule{text: "`name:partitions:replicas[:cleanup policy]`, with commas", check: func(v value) error {
		_, err := parseStartTopics(v)
		return err
	}},
	set: func(c *Config, v value) { c.StartTopics, _ = parseStartTopics(v) },
	doc: "Topics that the broker creates each time it starts, if they do not exist. A topic with " +
		"more replicas than there are brokers is created once enough brokers have joined. " +
		"KAFKA_CREATE_TOPICS also sets this.",
}

var startTopicSyntax = regexp.MustCompile(`^([A-Za-z0-9._-]{1,249}):(\d+):(\d+)(?::(compact|delete)?)?$`)

func parseStartTopics(v value) ([]StartTopic, error) {
	var topics []StartTopic
	for _, item := range v.list() {
		// In the policy "compact,delete", the comma does not start a new topic.
		if last := len(topics) - 1; last >= 0 && topics[last].CleanupPolicy != "" && (item == "compact" || item == "delete") {
			topics[last].CleanupPolicy += "," + item
			continue
		}
		m := startTopicSyntax.FindStringSubmatch(item)
		if m == nil || strings.Trim(m[1], ".") == "" {
			return nil, fmt.Errorf("%q must be like orders:6:3 or prices:1:3:compact", truncate(item))
		}
		partitions, partitionsErr := strconv.ParseInt(m[2], 10, 32)
		replicas, err := strconv.ParseInt(m[3], 10, 16)
		if partitionsErr != nil || err != nil || partitions == 0 || replicas == 0 {
			return nil, fmt.Errorf("the partitions or replicas of %s are 0, or too many", m[1])
		}
		if slices.ContainsFunc(topics, func(t StartTopic) bool { return t.Name == m[1] }) {
			return nil, fmt.Errorf("%s must be there only once", m[1])
		}
		topics = append(topics, StartTopic{m[1], int32(partitions), int16(replicas), m[4]})
	}
	return topics, nil
}
