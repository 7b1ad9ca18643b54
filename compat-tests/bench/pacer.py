"""A pacer on librdkafka. pacer_test.go describes its arguments and output."""

import functools
import itertools
import sys
import time

import confluent_kafka


def now():
    return time.time_ns() // 1_000_000


def report(number, sent, failure, _):
    print(number, sent, now(), failure is None, flush=True)


def main(topic, partitions, pause, *settings):
    producer = confluent_kafka.Producer(dict(s.split("=", 1) for s in settings))
    for number in itertools.count():
        sent = now()
        producer.produce(
            topic,
            bytes(100),
            partition=number % int(partitions),
            on_delivery=functools.partial(report, number, sent),
        )
        while (left := sent + int(pause) - now()) > 0:
            producer.poll(left / 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
