"""Sends and polls with librdkafka. witness_test.go describes what it prints."""

import functools
import itertools
import sys
import time

import confluent_kafka


def now():
    return time.time_ns() // 1000


def say(*words):
    print(*words, flush=True)


def report(n, failure, record):
    if failure is not None:
        sys.exit(f"send {n} failed: {failure}")
    offset = record.offset()
    say("ack", n, confluent_kafka.OFFSET_INVALID if offset is None else offset, now())


def main(bootstrap, topic, partitions, first, pause):
    settings = {"bootstrap.servers": bootstrap, "socket.timeout.ms": 2000}
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    # With no reset policy, a truncation or an offset out of range ends the program.
    consumer = confluent_kafka.Consumer(
        settings
        | {
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "check.crcs": True,
            # Or librdkafka 2.16 can deadlock once all brokers are down, on Kafka too: see "Known
            # problems with clients" in docs/reference/compatibility.md.
            "metadata.recovery.strategy": "none",
        }
    )
    consumer.assign([confluent_kafka.TopicPartition(topic, p, 0) for p in range(partitions)])
    for n in itertools.count():
        say("send", now())
        producer.produce(
            topic,
            str(first + n),
            partition=n % partitions,
            on_delivery=functools.partial(report, n),
        )
        producer.poll(0)
        for record in consumer.consume(10_000, pause / 1000):
            error = record.error()
            if error is None:
                say("poll", record.partition(), record.offset(), int(record.value()))
            elif error.code() in FATAL:
                sys.exit(f"the consumer failed: {error}")
            else:
                print(error, file=sys.stderr)


FATAL = (
    confluent_kafka.KafkaError._AUTO_OFFSET_RESET,
    confluent_kafka.KafkaError._LOG_TRUNCATION,
    confluent_kafka.KafkaError._BAD_MSG,
)

if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
