import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Apache Kafka's Java client. ../doc.go describes the commands. */
public class Driver {
    public static void main(String[] args) throws Exception {
        String bootstrap = args[1];
        String topic = args[2];
        switch (args[0]) {
            case "create" ->
                create(bootstrap, topic, Integer.parseInt(args[3]), Short.parseShort(args[4]));
            case "produce" -> produce(bootstrap, topic, args[3]);
            case "consume" -> consume(bootstrap, topic, args[3], args[4]);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    static void create(String bootstrap, String topic, int partitions, short replicas)
            throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", bootstrap))) {
            admin.createTopics(List.of(new NewTopic(topic, partitions, replicas))).all().get();
        }
    }

    static void produce(String bootstrap, String topic, String codec) throws Exception {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", bootstrap, "compression.type", codec);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var sends = new ArrayList<Future<?>>();
            for (String line : input.lines().toList()) {
                String[] fields = line.split(" ", 2);
                sends.add(producer.send(new ProducerRecord<>(topic, fields[0], fields[1])));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    static void consume(String bootstrap, String topic, String group, String clientId) {
        String protocol = System.getenv().getOrDefault("GROUP_PROTOCOL", "classic");
        var settings = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", bootstrap,
            "group.id", group,
            "group.protocol", protocol,
            "client.id", clientId,
            "auto.offset.reset", "earliest",
            "auto.commit.interval.ms", 200));
        if (protocol.equals("classic")) {
            settings.put("heartbeat.interval.ms", 500);
        }
        var text = new StringDeserializer();
        var closed = new CompletableFuture<Void>();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            // The JVM exits when its hooks return, so this one waits until the group has been left.
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                consumer.wakeup();
                closed.join();
            }));
            consumer.subscribe(List.of(topic));
            while (true) {
                for (var r : consumer.poll(Duration.ofMillis(200))) {
                    System.out.printf("%d %d %s %s%n", r.partition(), r.offset(), r.key(), r.value());
                }
            }
        } catch (WakeupException stopped) {
            // SIGTERM is how a consumer ends.
        } finally {
            closed.complete(null);
        }
    }
}
