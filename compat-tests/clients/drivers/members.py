"""Runs confluent-kafka consumers that report what they own and read. See ../migration_test.go."""

import os
import sys
import threading
import time

import confluent_kafka

ASSIGNORS = {"eager": "range", "cooperative": "cooperative-sticky"}


class Member(threading.Thread):
    def __init__(self, bootstrap, topic, group, name, style):
        super().__init__(name=name)
        self.stopping = threading.Event()
        settings = {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "client.id": name,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
        if style in ASSIGNORS:
            settings["partition.assignment.strategy"] = ASSIGNORS[style]
            settings["heartbeat.interval.ms"] = 300
        else:
            settings["group.protocol"] = "consumer"
        self.consumer = confluent_kafka.Consumer(settings)
        self.consumer.subscribe(
            [f"^{topic}.*" if style == "regex" else topic],
            on_assign=lambda _, partitions: self.report_each("assigned", partitions),
            on_revoke=self.on_revoke,
            on_lost=lambda _, partitions: self.report_each("lost", partitions),
        )

    def run(self):
        while not self.stopping.is_set():
            record = self.consumer.poll(0.1)
            if record is None:
                continue
            error = record.error()
            if error is None:
                self.report("read", record.partition(), record.offset())
            elif error.code() != confluent_kafka.KafkaError.REBALANCE_IN_PROGRESS:
                # That one answers a join that waited while the group was converted.
                raise confluent_kafka.KafkaException(error)
        self.consumer.close()
        self.report("closed")

    def on_revoke(self, consumer, partitions):
        time.sleep(0.5)
        try:
            consumer.commit(asynchronous=False)
        except confluent_kafka.KafkaException as failure:
            if failure.args[0].code() != confluent_kafka.KafkaError._NO_OFFSET:
                raise
        self.report_each("revoked", partitions)

    def report_each(self, event, partitions):
        for p in partitions:
            self.report(event, p.partition)

    def report(self, event, partition=-1, offset=-1):
        line = f"{time.time_ns() // 1000} {self.name} {event} {partition} {offset}\n"
        os.write(sys.stdout.fileno(), line.encode())


def abort(failure):
    threading.__excepthook__(failure)
    os._exit(1)


def main(bootstrap, topic, group):
    threading.excepthook = abort
    members = {}
    for line in sys.stdin:
        command, name, *style = line.split()
        if command == "start":
            members[name] = Member(bootstrap, topic, group, name, *style)
            members[name].start()
        else:
            members[name].stopping.set()
            members.pop(name).join()


if __name__ == "__main__":
    main(*sys.argv[1:])
