package shop;

import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.converter.MessageConverter;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;

/** Prints the id and the total of each order that is placed. */
@SpringBootApplication
public class Consumer {
  record Order(int total) {}

  @Bean
  MessageConverter converter() {
    return new JacksonJsonMessageConverter();
  }

  @RabbitListener(queues = "orders")
  void placed(Order order, @Header(AmqpHeaders.MESSAGE_ID) String id) {
    System.out.println("handled " + id + " " + order.total());
  }

  /** Takes the broker's URL, and then any properties in the form --NAME=VALUE. */
  public static void main(String[] arguments) {
    arguments[0] = "--spring.rabbitmq.addresses=" + arguments[0];
    SpringApplication.run(Consumer.class, arguments);
  }
}
