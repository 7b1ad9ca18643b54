seed: 1
cluster:
    voters: 3
    controllers: 3
    first_broker: 1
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
storm: 2s
faults:
    - {at: 1200ms, kind: bit rot everywhere, partition: orders-0, batch: 0.5, byte: 70}
    - {at: 1201ms, kind: kill -9, node: "1", for: 200ms}
    - {at: 1201ms, kind: kill -9, node: "2", for: 200ms}
    - {at: 1201ms, kind: kill -9, node: "3", for: 200ms}
