#include "tests/support/json.h"

#include <nlohmann/json.hpp>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "tests/support/system.h"

namespace outbox::test {

using Json = nlohmann::json;

namespace {

void add_shape(const Json& value, const std::string& place, std::set<std::string>& shape) {
  shape.insert(place + " " + (value.is_number_integer() ? "integer" : value.type_name()));
  if (!value.is_structured()) return;
  for (const auto& item : value.items()) {
    add_shape(item.value(), place + "/" + (value.is_array() ? "*" : item.key()), shape);
  }
}

}  // namespace

std::string json_string(const std::string& text) { return Json(text).dump(); }

std::string json_at(const std::string& json, const std::string& pointer) {
  const Json value = Json::parse(json).at(Json::json_pointer(pointer));
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::set<std::string> json_shape(const std::string& json) {
  std::set<std::string> shape;
  add_shape(Json::parse(json), "", shape);
  return shape;
}

std::string schema_violations(const std::string& schema_name, const std::string& json) {
  using Adapter = valijson::adapters::NlohmannJsonAdapter;
  const Json definition = Json::parse(read_file(OUTBOX_SOURCE_DIR "/schemas/" + schema_name));
  const Json document = Json::parse(json);
  valijson::Schema schema;
  valijson::SchemaParser().populateSchema(Adapter(definition), schema);
  valijson::ValidationResults results;
  if (valijson::Validator().validate(schema, Adapter(document), &results)) return "";
  std::string violations = "in " + json + "\n";
  for (const auto& error : results) violations += error.context.back() + ": " + error.description + "\n";
  return violations;
}

}  // namespace outbox::test
