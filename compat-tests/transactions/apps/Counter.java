import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts each value of the topic "input" by the minute, and writes every new count to "output" under
 * the key VALUE@WINDOW-START. The arguments are the bootstrap servers and a state directory.
 */
public class Counter {
    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("application.id", "counter");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // With no cache each input gives one output, so a repeated or lost one shows.
        settings.put("statestore.cache.max.bytes", 0);
        // A kill should find a transaction open, and the instance should be missed soon.
        settings.put("commit.interval.ms", 1000);
        settings.put("consumer.session.timeout.ms", 6000);
        settings.put("consumer.heartbeat.interval.ms", 500);

        var builder = new StreamsBuilder();
        builder.<String, String>stream("input")
            .groupBy((key, value) -> value)
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
            .count()
            .toStream()
            .map((key, count) -> KeyValue.pair(key.key() + "@" + key.window().start(), count.toString()))
            .to("output");

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> System.out.println(state));
        streams.setUncaughtExceptionHandler(fatal -> {
            fatal.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }
}
