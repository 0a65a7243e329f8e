#include "tests/support/collector.h"
#include "tests/support/fixture.h"
#include "tests/support/json_items.h"
#include "tests/support/monitor.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

using Attributes = std::map<std::string, std::string>;

class Tracing : public SandboxTest {
 protected:
  void SetUp() override { init_for_placed_only(*this); }

  // Exports through proxy_.
  Process& start_tracing(const Strings& env = {}, const Strings& flags = {}) {
    Process& relay = spawn(Strings{"run"} + monitor_.flags() + flags, exporting_to(proxy_.port()) + env);
    relay.wait_for_log("streaming from slot");
    return relay;
  }

  void insert_traced(int count) {
    sql("INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, headers) SELECT 'order', n, 'placed', "
        "to_jsonb(n), " +
        traced().at("headers") + " FROM generate_series(1, " + std::to_string(count) + ") n");
  }

  std::int64_t nanoseconds_now() { return sql.number("SELECT (extract(epoch FROM now()) * 1e9)::bigint"); }

  static void expect_context(const Message& message, const std::string& traceparent) {
    EXPECT_EQ(message.headers.at("traceparent"), (Field{'S', traceparent}));
    EXPECT_EQ(message.headers.at("tracestate"), (Field{'S', kTraceState}));
  }

  Collector collector_;
  Proxy proxy_{collector_.port()};
  Monitor monitor_;
};

TEST_F(Tracing, ASpanRunsFromCommitToConfirmInTheApplicationsTrace) {
  const std::int64_t before_commit = nanoseconds_now();
  const std::string id = insert_event(*this, 1, traced());
  const std::int64_t after_commit = nanoseconds_now();
  start_tracing();
  const std::string span = collector_.wait_for_spans(1).at(0);
  expect_context(take(1).at(0), kSampled);

  const Attributes fields = {{"/name", "send outbox"},      {"/kind", "3"},
                             {"/traceId", kTraceId},        {"/parentSpanId", kParentId},
                             {"/traceState", kTraceState},  {"/links/0/traceId", kTraceId},
                             {"/links/0/spanId", kParentId}};
  for (const auto& [pointer, value] : fields) EXPECT_EQ(json_at(span, pointer), value) << pointer;
  const std::string span_id = json_at(span, "/spanId");
  EXPECT_TRUE(sql.holds("'" + span_id + "' ~ '^[0-9a-f]{16}$'")) << span_id;
  EXPECT_NE(span_id, kParentId);
  const std::int64_t began = std::stoll(json_at(span, "/startTimeUnixNano"));
  const std::int64_t ended = std::stoll(json_at(span, "/endTimeUnixNano"));
  EXPECT_TRUE(before_commit <= began && began <= after_commit) << span;
  EXPECT_TRUE(after_commit < ended && ended <= nanoseconds_now()) << span;
  EXPECT_EQ(attributes(span), (Attributes{{"messaging.system", "rabbitmq"},
                                          {"messaging.operation.name", "send"},
                                          {"messaging.operation.type", "send"},
                                          {"messaging.destination.name", "outbox:order.placed"},
                                          {"messaging.rabbitmq.destination.routing_key", "order.placed"},
                                          {"messaging.message.id", id},
                                          {"outbox.aggregate_type", "order"},
                                          {"outbox.aggregate_id", "1"},
                                          {"outbox.event_type", "placed"},
                                          {"server.address", "127.0.0.1"}}));

  const Collector::Request request = collector_.requests().at(0);
  EXPECT_EQ(request.path, "/v1/traces");
  EXPECT_EQ(request.headers.at("Content-Type"), "application/json");
  EXPECT_EQ(attributes(json_at(request.body, "/resourceSpans/0/resource")).at("service.name"), "outbox-relay");
}

TEST_F(Tracing, ASpanNamesTheNodeThatTookTheEventAndNeedsNoProxy) {
  const std::string away = std::to_string(free_port());
  const Strings variables =
      exporting_to(collector_.port()) + Strings{"http_proxy=http://127.0.0.1:" + away, "no_proxy=none.invalid"};
  const std::map<std::string, Strings> ways = {
      {"--amqp", {"amqp://localhost:" + away, amqp_url}},
      {"--stream-url", {"rabbitmq-stream://localhost:" + away, broker.stream_url(name)}}};
  for (std::size_t count = 0; const auto& [flag, urls] : ways) {
    destination = {flag, urls[0], flag, urls[1]};
    init();
    insert_event(*this, 1, traced());

    EXPECT_TRUE(exits(0, command({"run", "--drain"}, variables)));
    EXPECT_EQ(attributes(collector_.wait_for_spans(++count).back()).at("server.address"), "127.0.0.1") << flag;
  }
}

TEST_F(Tracing, OnlyAConfirmedEventWithAValidSampledParentHasASpan) {
  const std::string ids = "-" + kTraceId + "-" + kParentId + "-";
  const Strings unsampled = {"00" + ids + "00", "00" + ids + "02"};
  const Strings invalid = {"",
                           "nonsense",
                           "ff" + ids + "01",
                           "00" + ids + "1",
                           "00" + ids + "01-more",
                           "00-" + std::string(32, '0') + "-" + kParentId + "-01",
                           "00-" + kTraceId + "-" + std::string(16, '0') + "-01",
                           "00-" + std::string(32, 'A') + "-" + kParentId + "-01"};
  const Strings sampled = {kSampled, "00" + ids + "03", "01" + ids + "01-more"};
  Columns unroutable = traced();
  unroutable["event_type"] = "'paid'";
  insert_event(*this, 0, unroutable);
  for (const std::string& traceparent : unsampled + invalid) insert_event(*this, 0, traced(traceparent));
  Strings expected;
  for (const std::string& traceparent : sampled) expected.push_back(insert_event(*this, 0, traced(traceparent)));

  start_tracing({}, {"--on-unroutable", "drop", "--max-in-flight", "1"});
  const Strings sent = unsampled + invalid + sampled;
  const Messages messages = take(sent.size());
  for (std::size_t index = 0; index < sent.size(); ++index) expect_context(messages[index], sent[index]);
  Strings exported;
  for (const std::string& span : collector_.wait_for_spans(sampled.size())) {
    exported.push_back(attributes(span).at("messaging.message.id"));
  }
  EXPECT_EQ(exported, expected);
}

TEST_F(Tracing, HonoursTheStandardVariablesAndFlushesAtTheEnd) {
  insert_traced(2);
  const Strings env = {
      "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:" + std::to_string(collector_.port()) + "/custom",
      "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20token, X-Team=shop", "OTEL_SERVICE_NAME=orders",
      "OTEL_RESOURCE_ATTRIBUTES=service.name=beaten,region=north%2Cwest", "OTEL_BSP_SCHEDULE_DELAY=600000"};
  const Outcome outcome = command({"run", "--drain"}, env);
  EXPECT_TRUE(exits(0, outcome));
  EXPECT_FALSE(mentions(outcome.err, {"token"}));
  const Strings spans = collector_.wait_for_spans(2);
  EXPECT_NE(json_at(spans[0], "/spanId"), json_at(spans[1], "/spanId"));
  const Collector::Request request = collector_.requests().at(0);
  EXPECT_EQ(request.path, "/custom");
  EXPECT_EQ(request.headers.at("Authorization"), "Bearer token");
  EXPECT_EQ(request.headers.at("X-Team"), "shop");
  EXPECT_EQ(attributes(json_at(request.body, "/resourceSpans/0/resource")),
            (Attributes{{"service.name", "orders"}, {"region", "north,west"}}));
}

TEST_F(Tracing, CanBeTurnedOffAndStillPassesTheContextOn) {
  for (const std::string off : {"OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"}) {
    insert_traced(1);
    EXPECT_TRUE(exits(0, command({"run", "--drain"}, exporting_to(proxy_.port()) + Strings{off})));
    expect_context(take(1).at(0), kSampled);
    EXPECT_EQ(proxy_.connections(), 0U) << off;
  }
}

TEST_F(Tracing, ADeadOrRefusingCollectorCostsOnlySpans) {
  proxy_.refuse(true);
  Process& relay = start_tracing();
  insert_traced(100);
  EXPECT_EQ(numbers(take(100)), range(1, 100));
  monitor_.wait_for("spans_dropped_total", 100);
  EXPECT_GT(proxy_.connections(), 0U);
  EXPECT_EQ(monitor_.get("/readyz").status, 200);

  collector_.answer_with(500);
  proxy_.refuse(false);
  insert_traced(1);
  monitor_.wait_for("spans_dropped_total", 101);
  collector_.answer_with(200);
  insert_traced(1);
  relay.wait_for_log("reach the collector again");
  EXPECT_EQ(collector_.spans().size(), 2U);
  EXPECT_EQ(monitor_["spans_dropped_total"], 101);
}

TEST_F(Tracing, AHangingCollectorHoldsUpNeitherDeliveryNorTheStop) {
  proxy_.freeze();
  // The export outlasts the test's patience, so anything that waited for it would time out.
  Process& relay = start_tracing({"OTEL_EXPORTER_OTLP_TIMEOUT=600000", "OTEL_BSP_MAX_QUEUE_SIZE=50"});
  insert_traced(1);
  wait_until("an export hangs", [&] { return proxy_.connections() == 1; });
  take(1);
  insert_traced(500);
  EXPECT_EQ(numbers(take(500)), range(1, 500));
  wait_until_confirmed();
  monitor_.wait_for("spans_dropped_total", 450);
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_TRUE(collector_.requests().empty());
}

TEST_F(Tracing, GivesUpOnAnExportAfterTheTimeout) {
  proxy_.freeze();
  start_tracing({"OTEL_EXPORTER_OTLP_TIMEOUT=100"});
  insert_traced(3);
  monitor_.wait_for("spans_dropped_total", 3);
  EXPECT_GT(proxy_.connections(), 0U);
}

TEST_F(Tracing, SpansThatTheCollectorRejectsAreCounted) {
  Process& relay = start_tracing();
  double rejected = 0;
  for (const std::string count : {R"("1")", "1"}) {
    collector_.answer_with(200, R"({"partialSuccess": {"errorMessage": "too old", "rejectedSpans": )" + count + "}}");
    insert_traced(1);
    monitor_.wait_for("spans_dropped_total", ++rejected);
  }
  relay.wait_for_log("too old");
  collector_.answer_with(200, R"({"partialSuccess": {}})");
  insert_traced(1);
  relay.wait_for_log("reach the collector again");
  EXPECT_EQ(monitor_["spans_dropped_total"], rejected);
}

TEST_F(Tracing, ASamplerThatIsOffIsHonouredAndWhatIsNotServedIsNamedOnce) {
  Process& relay = start_tracing({"OTEL_TRACES_SAMPLER=always_off", "OTEL_EXPORTER_OTLP_CLIENT_KEY=confidential",
                                  "OTEL_EXPORTER_OTLP_COMPRESSION=gzip", "OTEL_COLLECTOR_SERVICE_HOST=10.0.0.1"});
  insert_traced(3);
  take(3);
  EXPECT_TRUE(exits_without(0, relay.stop(), {"confidential", "SAMPLER", "SERVICE_HOST"}));
  EXPECT_EQ(collector_.requests().size(), 0U);
  EXPECT_EQ(relay.count_logged("OTEL_EXPORTER_OTLP_CLIENT_KEY"), 1U);
  EXPECT_EQ(relay.count_logged("OTEL_EXPORTER_OTLP_COMPRESSION"), 1U);
}

}  // namespace
}  // namespace outbox::test
