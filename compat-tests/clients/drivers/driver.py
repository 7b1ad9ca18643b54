"""Drives confluent-kafka or kafka-python, as the first argument says. See ../doc.go."""

import contextlib
import os
import signal
import sys
import threading

import confluent_kafka
import confluent_kafka.admin
import kafka


def input_records():
    return [line.rstrip(b"\n").split(b" ", 1) for line in sys.stdin.buffer]


def show(partition, offset, key, value):
    print(partition, offset, key.decode(), value.decode(), flush=True)


def on_sigterm():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    return stop


class ConfluentKafka:
    def __init__(self, bootstrap, topic):
        self.settings = {"bootstrap.servers": bootstrap}
        self.topic = topic

    def create(self, partitions, replicas):
        admin = confluent_kafka.admin.AdminClient(self.settings)
        topic = confluent_kafka.admin.NewTopic(self.topic, int(partitions), int(replicas))
        admin.create_topics([topic])[self.topic].result()

    def produce(self, codec):
        producer = confluent_kafka.Producer(
            self.settings | {"compression.type": codec, "enable.idempotence": True}
        )
        outcomes = []
        for key, value in input_records():
            producer.produce(self.topic, value, key, on_delivery=lambda e, _: outcomes.append(e))
        producer.flush()
        for error in filter(None, outcomes):
            raise confluent_kafka.KafkaException(error)

    def consume(self, group, client_id):
        stop = on_sigterm()
        protocol = os.environ.get("GROUP_PROTOCOL", "classic")
        consumer = confluent_kafka.Consumer(
            self.settings
            | ({"heartbeat.interval.ms": 500} if protocol == "classic" else {})
            | {
                "group.id": group,
                "client.id": client_id,
                "auto.offset.reset": "earliest",
                "auto.commit.interval.ms": 200,
                "group.protocol": protocol,
                "check.crcs": True,
            }
        )
        consumer.subscribe([self.topic])
        while not stop.is_set():
            record = consumer.poll(0.2)
            if record is None:
                continue
            if record.error():
                raise confluent_kafka.KafkaException(record.error())
            show(record.partition(), record.offset(), record.key(), record.value())
        consumer.close()


class KafkaPython:
    def __init__(self, bootstrap, topic):
        self.servers = bootstrap.split(",")
        self.topic = topic

    def create(self, partitions, replicas):
        admin = kafka.KafkaAdminClient(bootstrap_servers=self.servers)
        shape = {"num_partitions": int(partitions), "replication_factor": int(replicas)}
        admin.create_topics({self.topic: shape})
        admin.close()

    def produce(self, codec):
        producer = kafka.KafkaProducer(
            bootstrap_servers=self.servers, compression_type=None if codec == "none" else codec
        )
        for send in [producer.send(self.topic, value, key) for key, value in input_records()]:
            send.get()
        producer.close()

    def consume(self, group, client_id):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        consumer = kafka.KafkaConsumer(
            self.topic,
            bootstrap_servers=self.servers,
            group_id=group,
            client_id=client_id,
            auto_offset_reset="earliest",
            auto_commit_interval_ms=200,
            heartbeat_interval_ms=500,
        )
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                # If a poll times out during a rejoin that then succeeds, kafka-python 3.0.12 never
                # takes its assignment or sends a heartbeat. So no poll may time out.
                try:
                    polled = consumer.poll(timeout_ms=3_600_000)
                except kafka.errors.KafkaConnectionError as error:  # the broker is restarting
                    print(error, file=sys.stderr)
                    continue
                for records in polled.values():
                    for record in records:
                        show(record.partition, record.offset, record.key, record.value)
        consumer.close()


def main(library, command, bootstrap, topic, *args):
    client = {"confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython}[library]
    getattr(client(bootstrap, topic), command)(*args)


if __name__ == "__main__":
    main(*sys.argv[1:])
