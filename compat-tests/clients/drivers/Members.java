import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Runs consumers that report what they own and read. ../migration_test.go describes the commands. */
public class Members {
    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var members = new HashMap<String, Member>();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("start")) {
                members.put(words[1], new Member(args[0], args[1], args[2], words[1], words[2]));
                members.get(words[1]).start();
            } else {
                members.get(words[1]).stopping = true;
                members.remove(words[1]).join();
            }
        }
    }

    static class Member extends Thread implements ConsumerRebalanceListener {
        final KafkaConsumer<String, String> consumer;
        volatile boolean stopping;

        Member(String bootstrap, String topic, String group, String name, String style) {
            super(name);
            var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", group,
                "client.id", name,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false));
            switch (style) {
                case "eager", "cooperative" -> {
                    var assignor = style.equals("eager") ? RangeAssignor.class : CooperativeStickyAssignor.class;
                    settings.put("partition.assignment.strategy", assignor.getName());
                    settings.put("heartbeat.interval.ms", 300);
                }
                default -> settings.put("group.protocol", "consumer");
            }
            consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
            if (style.equals("regex")) {
                consumer.subscribe(new SubscriptionPattern(topic + ".*"), this);
            } else {
                consumer.subscribe(List.of(topic), this);
            }
        }

        @Override
        public void run() {
            while (!stopping) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    report("read", record.partition(), record.offset());
                }
            }
            consumer.close();
            report("closed", -1, -1);
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(p -> report("assigned", p.partition(), -1));
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            try {
                Thread.sleep(500);
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
            consumer.commitSync();
            partitions.forEach(p -> report("revoked", p.partition(), -1));
        }

        @Override
        public void onPartitionsLost(Collection<TopicPartition> partitions) {
            partitions.forEach(p -> report("lost", p.partition(), -1));
        }

        void report(String event, int partition, long offset) {
            long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            System.out.println(micros + " " + getName() + " " + event + " " + partition + " " + offset);
        }
    }
}
