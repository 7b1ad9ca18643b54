# Three nodes on one machine: docker compose up --wait
#
# Clients on the host use localhost:9092, and those in other services ottla1:19092.
# Nobody has to log in, so the ports are published on the host's loopback only.
# If you add logins or ACLs, the metrics stay inside each container, until you set
# KAFKA_OTTLA_METRICS_LISTEN to ":9644".

x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 1m
  ulimits:
    nofile: 65536

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@ottla1:19093,2@ottla2:19093,3@ottla3:19093
  KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:19093,HOST://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"

services:
  ottla1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ottla1:19092,HOST://localhost:9092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: ["data1:/var/lib/kafka/data"]

  ottla2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ottla2:19092,HOST://localhost:9093
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9645:9644"]
    volumes: ["data2:/var/lib/kafka/data"]

  ottla3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://ottla3:19092,HOST://localhost:9094
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9646:9644"]
    volumes: ["data3:/var/lib/kafka/data"]

volumes:
  data1:
  data2:
  data3:
