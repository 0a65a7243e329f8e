#pragma once

#include <exception>
#include <string>
#include <vector>

#include "tests/support/json.h"

namespace outbox::test {

// The elements of the short array at a JSON pointer, each as json_at() gives it. Throws if nothing is there.
inline std::vector<std::string> json_items(const std::string& json, const std::string& pointer) {
  const std::string array = json_at(json, pointer);
  std::vector<std::string> items;
  try {
    while (true) items.push_back(json_at(array, "/" + std::to_string(items.size())));
  } catch (const std::exception&) {
    return items;
  }
}

}  // namespace outbox::test
