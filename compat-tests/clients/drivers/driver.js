// Drives KafkaJS. ../doc.go describes the commands.
const { once } = require("node:events");
const { text } = require("node:stream/consumers");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [command, bootstrap, topic, ...args] = process.argv.slice(2);

function connect(clientId) {
  return new Kafka({
    clientId,
    brokers: bootstrap.split(","),
    logLevel: logLevel.WARN,
    // By default some levels go to stdout, which carries the records.
    logCreator: () => (entry) => console.error(entry.label, JSON.stringify(entry.log)),
  });
}

async function create(partitions, replicas) {
  const admin = connect("admin").admin();
  await admin.connect();
  await admin.createTopics({
    topics: [{ topic, numPartitions: Number(partitions), replicationFactor: Number(replicas) }],
  });
  await admin.disconnect();
}

async function produce(codec) {
  const lines = (await text(process.stdin)).trimEnd().split("\n");
  const messages = lines.map((line) => line.split(" ")).map(([key, value]) => ({ key, value }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const producer = connect("producer").producer({
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  await producer.connect();
  await producer.send({ topic, compression, messages });
  await producer.disconnect();
}

async function consume(groupId, clientId) {
  const stopped = once(process, "SIGTERM");
  const consumer = connect(clientId).consumer({
    groupId,
    heartbeatInterval: 500,
    maxWaitTimeInMs: 200,
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      console.log(`${partition} ${message.offset} ${message.key} ${message.value}`),
  });
  await stopped;
  await consumer.disconnect();
  process.exit(0); // after a broker restart, KafkaJS can leave a connection open
}

const commands = { create, produce, consume };
commands[command](...args).catch((error) => {
  console.error(error);
  process.exit(1);
});
