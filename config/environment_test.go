package config

import (
	"slices"
	"strings"
	"testing"
)

func TestVariablesOfTheCommonImages(t *testing.T) {
	setEnvironment(t, `KAFKA_CFG_NODE_ID=0 CLUSTER_ID=MkU3OEVBNTcwNTJENDM2Qk KAFKA_NUM_PARTITIONS="3"
		KAFKA_CONFLUENT_A__B___C=x KAFKA_HEAP_OPTS=-Xmx1G KAFKA_OPTS=-Dx KAFKA_JMX_PORT=1
		KAFKA_LOG4J_LOGGERS=x KAFKA_VERSION=4 KAFKA_ENABLE_KRAFT=yes KAFKA_PORT=tcp://10.0.0.1:9092
		KAFKA_PORT_9092_TCP_ADDR=10.0.0.1 KAFKA_TLS_SERVICE_HOST=10.0.0.2 KAFKA_SERVICE_PORT_SSL=9093`)
	wantLoaded(t, Sources{},
		"node.id=0 cluster.id=MkU3OEVBNTcwNTJENDM2Qk num.partitions=3 confluent.a_b-c=x")
}

func TestVariablesWithNamesOfTheirOwn(t *testing.T) {
	for environment, want := range map[string]string{
		"KAFKA_KRAFT_CLUSTER_ID=a KAFKA_CLUSTER_ID=a ALLOW_PLAINTEXT_LISTENER=yes": "cluster.id=a",
		"KAFKA_SKIP_KRAFT_STORAGE_INIT=false KAFKA_CLIENT_LISTENER_NAME=A":         "",
		"KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM=":                             hostCheckName + "=",
		"KAFKA_ADVERTISED_HOST_NAME=h KAFKA_ADVERTISED_PORT=1":                     "advertised.listeners=PLAINTEXT://h:1 listeners=PLAINTEXT://:9092",
		"KAFKA_CREATE_TOPICS=a:1:1;b:2:1 KAFKA_CREATE_TOPICS_SEPARATOR=;":          "ottla.create.topics=a:1:1,b:2:1",
		"KAFKA_CFG_NODE_ID=9 KAFKA_INITIAL_CONTROLLERS=0@a:1:bcdefghij-_lmnopqrstuv,1@[::1]:2:cdefghijklmnopqrstuvwx": "node.id=9 " +
			"controller.quorum.voters=0@a:1,1@[::1]:2",
	} {
		setEnvironment(t, environment)
		wantLoaded(t, Sources{}, want)
	}
}

func TestBitnamisNamesNeedNoEscapes(t *testing.T) {
	for variable, want := range map[string]string{
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_SCRAM_SHA_512_SASL_JAAS_CONFIG": "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config",
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH":                "listener.name.sasl_ssl.ssl.client.auth",
		"KAFKA_CFG_LISTENER_NAME_SASL_SSL_CLIENT_AUTH":                    "listener.name.sasl.ssl.client.auth",
		"KAFKA_TLS_SASL_SSL_CLIENT_AUTH":                                  "listener.name.sasl_ssl.ssl.client.auth",
	} {
		if got := settingOf(variable); got != want {
			t.Errorf("%s sets %s, want %s", variable, got, want)
		}
	}
}

func TestAFileForZooKeeperWarnsThatTheNodeIsAlone(t *testing.T) {
	setEnvironment(t, "KAFKA_BROKER_ID=2 KAFKA_ZOOKEEPER_CONNECT=zk:2181 KAFKA_ZOOKEEPER_PASSWORD=x")
	if _, warnings, err := Load(Sources{}); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "a cluster by itself") {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestTopicsToCreate(t *testing.T) {
	setEnvironment(t, "")
	t.Setenv("KAFKA_CREATE_TOPICS", "a.b:6:3, c:1:1:compact,delete\r\nd:2:1:\n")
	want := []StartTopic{{"a.b", 6, 3, ""}, {"c", 1, 1, "compact,delete"}, {"d", 2, 1, ""}}
	if got := mustLoad(t).StartTopics; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	wantRefused(t, map[string]string{
		"ottla.create.topics=a":             "must be like orders:6:3",
		"ottla.create.topics=a/b:1:1":       "must be like",
		"ottla.create.topics=..:1:1":        "must be like",
		"ottla.create.topics=a:1:1:compcat": "must be like",
		"ottla.create.topics=a:1:1,delete":  "must be like",
		"ottla.create.topics=a:0:1":         "are 0, or too many",
		"ottla.create.topics=a:1:40000":     "are 0, or too many",
		"ottla.create.topics=a:1:1,a:2:1":   "only once",
	})
}

func FuzzStartTopics(f *testing.F) {
	f.Add("a:1:1:compact,delete,b:20:3")
	f.Fuzz(func(t *testing.T, text string) {
		topics, _ := parseStartTopics(value(text))
		for _, topic := range topics {
			if topic.Partitions < 1 || topic.Replicas < 1 || topic.Name == "" {
				t.Errorf("%q gave %+v", text, topic)
			}
		}
	})
}
