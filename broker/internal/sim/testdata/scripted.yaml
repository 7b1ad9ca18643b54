# The faults of this plan are far enough apart that each meets the broker in every run.
seed: 1
cluster:
    voters: 3
    controllers: 4
    first_broker: 2
    brokers: 3
    racks: 1
    level: 1
    log_dirs: [/data, /more]
    metadata_dir: /metadata
    sync_time: 1ms
    snapshot_every: 10
    group_protocols: [consumer]
    settings:
        log.retention.check.interval.ms: "500"
        offsets.topic.num.partitions: "2"
        ottla.log.scrub.interval.ms: "2000"
        replica.lag.time.max.ms: "2000"
        transaction.state.log.num.partitions: "1"
    topics:
        expiring: {retention.ms: "500"}
storm: 3500ms
faults:
    - {kind: add voter}
    - {at: 200ms, kind: raise level}
    - {at: 500ms, kind: remove voter, node: 1}
    - {at: 700ms, kind: slow disk, node: leader, partition: orders-0, by: 20ms, for: 500ms}
    - {at: 1200ms, kind: hung disk, node: leader, partition: orders-0, operations: reads, for: 500ms}
    - {at: 1700ms, kind: hung disk, node: leader, partition: orders-1, operations: changes, for: 500ms}
    - {at: 2500ms, kind: bit rot, node: leader, partition: orders-0, batch: 0.1, byte: 15}
    - {at: 2500ms, kind: wiped disk, node: first undamaged, partition: orders-0, dir: /more, for: 100ms}
    - {at: 2600ms, kind: failing disk, node: last undamaged, partition: orders-0, dir: /data, operations: writes, rate: 1, restart: SIGTERM, for: 900ms}
