import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Commits transactions one after another, and prints how many seconds that took. */
public class Transactor {
    public static void main(String[] args) {
        String bootstrap = args[0];
        String topic = args[1];
        int partitions = Integer.parseInt(args[2]);
        int transactions = Integer.parseInt(args[3]);
        int records = Integer.parseInt(args[4]);
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "transactional.id", topic);
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            producer.initTransactions();
            long began = System.nanoTime();
            for (int i = 0; i < transactions; i++) {
                producer.beginTransaction();
                for (int j = 0; j < records; j++) {
                    producer.send(new ProducerRecord<>(topic, j % partitions, null, new byte[100]));
                }
                // Without this the client's sender thread can send EndTxn before the records, which is fatal.
                producer.flush();
                producer.commitTransaction();
            }
            System.out.println("seconds=" + (System.nanoTime() - began) / 1e9);
        }
    }
}
