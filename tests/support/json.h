// JSON as plain text, so that only one file pays for compiling nlohmann/json and Valijson.
#pragma once

#include <set>
#include <string>

namespace outbox::test {

// `text` quoted and escaped.
std::string json_string(const std::string& text);

// The value at a JSON pointer such as "/slot": a string's text, or else its JSON. Throws if there is none.
std::string json_at(const std::string& json, const std::string& pointer);

// The place and type of every value, such as "/findings/*/fix null". The items of an array share the place "*".
std::set<std::string> json_shape(const std::string& json);

// How `json` breaks the JSON Schema of that file name in schemas/. Empty if it is valid.
std::string schema_violations(const std::string& schema_name, const std::string& json);

}  // namespace outbox::test
