import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Copies the topic "input" to "output" in transactions, and aborts every fourth. The argument is the
 * bootstrap servers. Any error but a rebalance ends it.
 */
public class Copier {
    public static void main(String[] args) {
        Map<String, Object> reading = Map.of(
            "bootstrap.servers", args[0],
            "group.id", "copier",
            "group.instance.id", "copier",
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "isolation.level", "read_committed");
        Map<String, Object> writing = Map.of("bootstrap.servers", args[0], "transactional.id", "copier");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
            var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of("input"));
            for (int begun = 0; ; ) {
                var records = consumer.poll(Duration.ofMillis(200));
                if (records.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                records.forEach(r -> producer.send(new ProducerRecord<>("output", r.key(), r.value())));
                try {
                    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                    if (++begun % 4 != 0) {
                        producer.commitTransaction();
                        continue;
                    }
                    producer.flush();
                } catch (CommitFailedException rebalanced) {
                    System.err.println(rebalanced);
                }
                producer.abortTransaction();
                records.partitions().forEach(p -> consumer.seek(p, records.records(p).get(0).offset()));
            }
        }
    }
}
