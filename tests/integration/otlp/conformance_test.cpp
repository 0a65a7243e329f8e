// Checks an export against OTLP's own definitions, which Debian 12 does not package. OUTBOX_TEST_OTLP_PROTO names a
// checkout of open-telemetry/opentelemetry-proto, and CTest lists this test only then.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver_util.h>

#include "tests/support/collector.h"
#include "tests/support/fixture.h"
#include "tests/support/json.h"

namespace outbox::test {
namespace {

namespace protobuf = google::protobuf;

const std::string kRequest = "types/opentelemetry.proto.collector.trace.v1.ExportTraceServiceRequest";

class Otlp : public SandboxTest {
 protected:
  void SetUp() override {
    const std::string root = env_or("OUTBOX_TEST_OTLP_PROTO", "");
    ASSERT_NE(root, "") << "set OUTBOX_TEST_OTLP_PROTO";
    const Outcome compiled = Process({"protoc", "-I", root, "--include_imports", "--descriptor_set_out=/dev/stdout",
                                      "opentelemetry/proto/collector/trace/v1/trace_service.proto"})
                                 .wait();
    ASSERT_TRUE(exits(0, compiled));
    protobuf::FileDescriptorSet files;
    ASSERT_TRUE(files.ParseFromString(compiled.out));
    for (const auto& file : files.file()) ASSERT_NE(pool_.BuildFile(file), nullptr);
  }

  // Parses a request, refusing unknown fields, and prints it in the canonical form, with OTLP's numeric enums.
  std::string round_trip(const std::string& json) const {
    const std::unique_ptr<protobuf::util::TypeResolver> types(
        protobuf::util::NewTypeResolverForDescriptorPool("types", &pool_));
    protobuf::util::JsonPrintOptions options;
    options.always_print_enums_as_ints = true;
    std::string binary;
    std::string printed;
    auto result = protobuf::util::JsonToBinaryString(types.get(), kRequest, json, &binary);
    if (result.ok()) result = protobuf::util::BinaryToJsonString(types.get(), kRequest, binary, &printed, options);
    if (!result.ok()) throw std::invalid_argument(result.ToString());
    return json_at(printed, "");
  }

  // OTLP spells ids in hex, where protobuf's JSON has base64.
  std::string with_base64_ids(std::string json) {
    for (const auto& [key, digits] :
         std::map<std::string, std::size_t>{{"traceId", 32}, {"spanId", 16}, {"parentSpanId", 16}}) {
      const std::string label = '"' + key + "\":\"";
      for (auto at = json.find(label); at != std::string::npos; at = json.find(label, at)) {
        at += label.size();
        EXPECT_EQ(json.find_first_not_of("0123456789abcdef", at) - at, digits) << key;
        json.replace(at, digits, sql.value("SELECT encode('\\x" + json.substr(at, digits) + "', 'base64')"));
      }
    }
    return json;
  }

 private:
  protobuf::DescriptorPool pool_;
};

TEST_F(Otlp, AnExportIsTheCanonicalJsonOfTheProtocolsRequest) {
  init();
  Columns columns = traced();
  columns["aggregate_id"] = R"(E'"é"\n\\')";
  insert_event(*this, 1, columns);
  const Collector collector;
  spawn({"run"}, exporting_to(collector.port()) + Strings{"OTEL_RESOURCE_ATTRIBUTES=region=north"});
  collector.wait_for_spans(1);

  std::string request = with_base64_ids(json_at(collector.requests().at(0).body, ""));
  EXPECT_EQ(round_trip(request), json_at(request, ""));
  EXPECT_THROW(round_trip(request.insert(request.find("parentSpanId"), "x")), std::invalid_argument);
}

}  // namespace
}  // namespace outbox::test
