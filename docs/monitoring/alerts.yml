# Alert rules for Prometheus. docs/guides/monitoring.md says what to do about each.
groups:
  - name: ottla
    rules:
      - alert: OttlaNodeDown
        expr: up{job=~"ottla.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.instance }} does not answer scrapes."

      - alert: OttlaBrokerFenced
        expr: sum by (job) (kafka_controller_kafkacontroller_fencedbrokercount{job=~"ottla.*"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} registered brokers do not serve."

      - alert: OttlaNoController
        expr: sum by (job) (kafka_controller_kafkacontroller_activecontrollercount{job=~"ottla.*"}) != 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} controllers are active, so failed leaders may not be replaced."

      - alert: OttlaPartitionsOffline
        expr: sum by (job) (kafka_controller_kafkacontroller_offlinepartitionscount{job=~"ottla.*"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader."

      - alert: OttlaPartitionsUnderMinISR
        expr: sum by (job) (kafka_server_replicamanager_underminisrpartitioncount{job=~"ottla.*"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse writes with acks=all."

      - alert: OttlaPartitionsUnderReplicated
        expr: sum by (job) (kafka_server_replicamanager_underreplicatedpartitions{job=~"ottla.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync."

      - alert: OttlaUncleanElection
        expr: increase(kafka_controller_controllerstats_uncleanleaderelections_total{job=~"ottla.*"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A leader was elected that may lack acknowledged records."

      - alert: OttlaStorageFailed
        expr: kafka_log_logmanager_offlinelogdirectorycount{job=~"ottla.*"} + kafka_server_replicamanager_offlinereplicacount{job=~"ottla.*"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A log directory or a replica is offline on {{ $labels.instance }}."

      - alert: OttlaStrayDirectories
        expr: ottla_log_stray_directories{job=~"ottla.*"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside records that no topic accounts for."

      - alert: OttlaLogMissing
        expr: ottla_log_missing_replicas{job=~"ottla.*"} > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} started without logs that offline partitions wait for."

      - alert: OttlaDiskStalled
        expr: ottla_log_directory_stalled{job=~"ottla.*"} > 0 or ottla_metadata_directory_stalled{job=~"ottla.*"} > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.directory }} on {{ $labels.instance }} does not answer."

      - alert: OttlaDiskSlow
        expr: rate(ottla_log_journal_sync_seconds_total{job=~"ottla.*"}[5m]) / rate(ottla_log_journal_syncs_total{job=~"ottla.*"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A sync of {{ $labels.directory }} on {{ $labels.instance }} takes over 100 ms, and producers wait for it."

      - alert: OttlaMetadataStale
        expr: ottla_metadata_stale{job=~"ottla.*"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.instance }} is behind the metadata, and turns clients away."

      - alert: OttlaDiskFilling
        expr: ottla_log_directory_free_bytes{job=~"ottla.*"} / ottla_log_directory_size_bytes{job=~"ottla.*"} < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free."

      - alert: OttlaDiskFull
        expr: ottla_log_full_directories{job=~"ottla.*"} > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.instance }} refuses writes for lack of space."

      - alert: OttlaCompactionFailing
        expr: ottla_log_uncleanable_replicas{job=~"ottla.*"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} cannot be compacted."

      - alert: OttlaTransactionHanging
        expr: kafka_server_replicamanager_partitionswithlatetransactionscount{job=~"ottla.*"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction holds back readers of {{ $value }} partitions on {{ $labels.instance }}."

      - alert: OttlaRequestMemoryShort
        expr: ottla_request_memory_waiting{job=~"ottla.*"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} wait for request memory."

      - alert: OttlaConsumerLagging
        expr: max by (job, consumergroup, topic) (kafka_consumergroup_lag_seconds{job=~"ottla.*"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."

      - alert: OttlaConsumerPastEnd
        expr: max by (job, consumergroup, topic) (ottla_group_offsets_past_end{job=~"ottla.*"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} has committed past the end of {{ $value }} partitions of {{ $labels.topic }}."

      - alert: OttlaMetricsPartial
        expr: ottla_scrape_partial{job=~"ottla.*"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The metrics of {{ $labels.instance }} lack some offsets or lag."
