"""Does what Copier.java does, with confluent-kafka."""

import itertools
import sys

import confluent_kafka


def poll(consumer):
    while True:
        records = []
        for record in consumer.consume(500, 0.05):
            if (error := record.error()) is None:
                records.append(record)
            elif error.fatal():
                raise confluent_kafka.KafkaException(error)
            else:
                print(error, file=sys.stderr)
        if records:
            return records


def positions(records, step):
    """Returns the offset of the last of the records in each partition, plus step."""
    last = {r.partition(): r.offset() for r in records}
    return [confluent_kafka.TopicPartition("input", p, at + step) for p, at in last.items()]


def persist(call, *args):
    """Repeats a call as the library asks, and reports whether the transaction can go on."""
    while True:
        try:
            call(*args)
            return True
        except confluent_kafka.KafkaException as failure:
            print(failure, file=sys.stderr)
            if failure.args[0].txn_requires_abort():
                return False
            if not failure.args[0].retriable():
                raise


def main(bootstrap):
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "copier",
            "group.instance.id": "copier",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
    )
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": bootstrap, "transactional.id": "copier"}
    )
    persist(producer.init_transactions)
    consumer.subscribe(["input"])
    for begun in itertools.count(1):
        records = poll(consumer)
        producer.begin_transaction()
        for r in records:
            producer.produce("output", r.value(), r.key())
        offsets, member = positions(records, 1), consumer.consumer_group_metadata()
        staged = persist(producer.send_offsets_to_transaction, offsets, member)
        if staged and begun % 4 and persist(producer.commit_transaction):
            continue
        producer.flush()
        persist(producer.abort_transaction)
        for first in positions(reversed(records), 0):
            consumer.seek(first)


if __name__ == "__main__":
    main(*sys.argv[1:])
