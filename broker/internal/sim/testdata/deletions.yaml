seed: 1
cluster:
    voters: 3
    controllers: 3
    first_broker: 1
    brokers: 3
    racks: 1
    level: 2
    transactions: true
    log_dirs: [/data, /more]
    metadata_dir: /metadata
    sync_time: 2ms
    snapshot_every: 10
    group_protocols: [consumer]
    settings:
        offsets.topic.num.partitions: "2"
        replica.lag.time.max.ms: "2000"
        transaction.state.log.num.partitions: "1"
storm: 3s
faults:
    - {at: 100ms, kind: log move, node: leader, partition: orders-0, dir: /more}
    - {at: 100ms, kind: mistaken deletion, partition: orders-0, for: 900ms}
    - {at: 105ms, kind: power cut, node: leader, partition: journal-0, in_operation: 12, for: 1s}
    - {at: 300ms, kind: mistaken deletion, partition: journal-0, for: 1500ms}
    - {at: 1500ms, kind: topic re-creation, factor: 3, min_isr: 2}
    - {at: 2200ms, kind: undeletion}
    - {at: 2900ms, kind: purge}
