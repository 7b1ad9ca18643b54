seed: 1
cluster:
    voters: 1
    controllers: 1
    first_broker: 2
    brokers: 3
    racks: 1
    level: 2
    log_dirs: [/data]
    metadata_dir: /metadata
    sync_time: 2ms
    snapshot_every: 10
    group_protocols: [consumer]
    settings:
        offsets.topic.num.partitions: "1"
        ottla.log.scrub.interval.ms: "2000"
        ottla.log.verify.after.ms: "0"
        replica.lag.time.max.ms: "2000"
        transaction.state.log.num.partitions: "1"
storm: 4s
faults:
    - {at: 1000ms, kind: one-way partition, node: leader, peer: clients, direction: in, partition: orders-0, for: 600ms}
    - {at: 1200ms, kind: bit rot, node: leader, partition: orders-0, batch: 0.2, byte: 70}
    - {at: 1200ms, kind: wiped disk, node: first follower, partition: orders-0, for: 2s}
    - {at: 1200ms, kind: kill -9, node: last follower, partition: orders-0, for: 2500ms}
