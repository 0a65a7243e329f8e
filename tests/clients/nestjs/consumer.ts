// Usage: node consumer.js AMQP_URL [--no-declare]
// Prints the id and the total of each order that is placed.
import 'reflect-metadata';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload, RmqContext, Transport, type RmqOptions } from '@nestjs/microservices';
import type { Channel, Message } from 'amqplib';

@Controller()
class Orders {
  @EventPattern<string>('order.placed')
  placed(@Payload() order: { total: number }, @Ctx() context: RmqContext): void {
    const message = context.getMessage() as Message;
    console.log(`handled ${String(message.properties.messageId)} ${String(order.total)}`);
    (context.getChannelRef() as Channel).ack(message);
  }
}

@Module({ controllers: [Orders] })
class Shop {}

const service = await NestFactory.createMicroservice<RmqOptions>(Shop, {
  transport: Transport.RMQ,
  options: { urls: [process.argv[2]], queue: 'orders', noAck: false, noAssert: process.argv.includes('--no-declare') },
});
await service.listen();
