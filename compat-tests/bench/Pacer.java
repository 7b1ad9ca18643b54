import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A pacer on Apache Kafka's Java client. pacer_test.go describes its arguments and output. */
public class Pacer {
    public static void main(String[] args) {
        String topic = args[0];
        int partitions = Integer.parseInt(args[1]);
        long pauseNanos = Long.parseLong(args[2]) * 1_000_000;
        var settings = new Properties();
        for (int i = 3; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            for (int next = 0; ; next++) {
                int number = next;
                long sent = System.currentTimeMillis();
                var record = new ProducerRecord<byte[], byte[]>(
                    topic, number % partitions, null, new byte[100]);
                producer.send(record, (where, failure) -> System.out.println(
                    number + " " + sent + " " + System.currentTimeMillis() + " " + (failure == null)));
                LockSupport.parkNanos(pauseNanos);
            }
        }
    }
}
