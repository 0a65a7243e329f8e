package shop;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** Appends each step of an order to the file that the property "journal" names. */
@Component
@ConditionalOnProperty("journal")
class Partitions {
  record Step(int number, int milliseconds, boolean failsOnce) {}

  private final Set<String> tried = ConcurrentHashMap.newKeySet();

  @Value("${journal}")
  private String journal;

  @RabbitListener(queues = "billing.0")
  @RabbitListener(queues = "billing.1")
  void changed(Step step, @Header("aggregate_id") String order)
      throws IOException, InterruptedException {
    String line = order + " " + step.number();
    System.out.println("began " + line);
    if (step.failsOnce() && tried.add(line)) {
      throw new IOException("a passing fault");
    }
    Thread.sleep(step.milliseconds());
    Files.writeString(Path.of(journal), line + "\n", StandardOpenOption.APPEND);
  }
}
