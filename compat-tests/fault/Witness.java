import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends and polls with Apache Kafka's Java client. witness_test.go describes what it prints. */
public class Witness {
    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> quit(failure));
        String topic = args[1];
        int partitions = Integer.parseInt(args[2]);
        long first = Long.parseLong(args[3]);
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0],
            "request.timeout.ms", 2000,
            "metadata.max.age.ms", 100, // it hears of a new leader before the old one answers
            "auto.offset.reset", "none",
            "isolation.level", "read_committed");
        new Thread(() -> consume(settings, topic, partitions)).start();

        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            for (int next = 0; ; next++) {
                int n = next;
                System.out.println("send " + now());
                var record = new ProducerRecord<String, String>(
                    topic, n % partitions, null, Long.toString(first + n));
                producer.send(record, (where, failure) -> {
                    if (failure != null) {
                        quit(failure);
                    }
                    System.out.println("ack " + n + " " + where.offset() + " " + now());
                });
                Thread.sleep(Long.parseLong(args[4]));
            }
        }
    }

    /** With no reset policy, a truncation or an offset out of range ends the program. */
    static void consume(Map<String, Object> settings, String topic, int partitions) {
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            var all = IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList();
            consumer.assign(all);
            all.forEach(partition -> consumer.seek(partition, 0));
            while (true) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println("poll " + r.partition() + " " + r.offset() + " " + r.value());
                }
            }
        }
    }

    static long now() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    static void quit(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
