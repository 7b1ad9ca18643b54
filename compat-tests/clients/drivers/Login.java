// Logs in with the Java client. ../../security/doc.go describes the input and the output.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import org.apache.kafka.common.serialization.StringSerializer;

public class Login {
  public static void main(String[] args) throws Exception {
    Thread.currentThread().setContextClassLoader(Login.class.getClassLoader());
    for (JsonNode attempt : new ObjectMapper().readTree(System.in)) {
      String name = attempt.get("name").asText();
      String outcome = "ok";
      // Made outside the try, so that a fault in its settings cannot pass for a refusal by the broker.
      var producer = new KafkaProducer<>(settings(attempt), new StringSerializer(), new StringSerializer());
      try (producer) {
        producer.send(new ProducerRecord<>(attempt.get("topic").asText(), name)).get();
      } catch (Exception error) {
        outcome = error.toString().replace('\n', ' ');
      }
      System.out.println(name + "\t" + outcome);
    }
  }

  static Properties settings(JsonNode attempt) {
    var settings = new Properties();
    String mechanism = attempt.get("mechanism").asText();
    settings.put("bootstrap.servers", attempt.get("address").asText());
    settings.put("max.block.ms", attempt.get("patienceMs").asText());
    settings.put("security.protocol", mechanism.isEmpty() ? "SSL" : "SASL_SSL");
    settings.put("ssl.truststore.type", "PEM");
    settings.put("ssl.truststore.location", attempt.get("authority").asText());
    if (!attempt.get("keystore").asText().isEmpty()) {
      settings.put("ssl.keystore.type", "PEM");
      settings.put("ssl.keystore.location", attempt.get("keystore").asText());
    }
    if (!mechanism.isEmpty()) {
      String module = switch (mechanism) {
        case "PLAIN" -> "plain.PlainLoginModule";
        case "OAUTHBEARER" -> "oauthbearer.OAuthBearerLoginModule";
        default -> "scram.ScramLoginModule";
      };
      settings.put("sasl.mechanism", mechanism);
      settings.put("sasl.jaas.config", "org.apache.kafka.common.security.%s required username=%s password=%s;"
          .formatted(module, attempt.get("user"), attempt.get("secret")));
    }
    if (mechanism.equals("OAUTHBEARER")) {
      settings.put("sasl.login.callback.handler.class", FixedToken.class);
    }
    return settings;
  }

  /** Presents the password as a token, without the checks that would keep a bad one from the broker. */
  public static class FixedToken implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    private String value;

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> modules) {
      value = (String) modules.get(0).getOptions().get("password");
    }

    @Override
    public void handle(Callback[] callbacks) {
      for (Callback callback : callbacks) {
        if (callback instanceof OAuthBearerTokenCallback wanted) {
          wanted.token(new Token(value, Set.of(), System.currentTimeMillis() + 3_600_000, "user", null));
        }
      }
    }

    @Override
    public void close() {}
  }
}
