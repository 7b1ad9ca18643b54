// Logs in with KafkaJS. ../../security/doc.go describes the input and the output.
const { readFileSync } = require("node:fs");
const { json } = require("node:stream/consumers");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

async function write(attempt) {
  const own = attempt.keystore ? readFileSync(attempt.keystore) : undefined;
  const sasl = {
    mechanism: attempt.mechanism,
    username: attempt.user,
    password: attempt.secret,
    oauthBearerProvider: async () => ({ value: attempt.secret }),
  };
  const producer = new Kafka({
    brokers: [attempt.address],
    ssl: { ca: readFileSync(attempt.authority), key: own, cert: own },
    sasl: attempt.mechanism ? sasl : undefined,
    connectionTimeout: 30000,
    retry: { retries: 1 },
    logLevel: logLevel.NOTHING,
  }).producer({ createPartitioner: Partitioners.DefaultPartitioner });
  try {
    await producer.connect();
    await producer.send({ topic: attempt.topic, messages: [{ value: attempt.name }] });
  } finally {
    await producer.disconnect();
  }
}

async function main() {
  for (const attempt of await json(process.stdin)) {
    const outcome = await write(attempt).then(
      () => "ok",
      (error) => JSON.stringify(String(error)),
    );
    console.log(`${attempt.name}\t${outcome}`);
  }
}

main();
