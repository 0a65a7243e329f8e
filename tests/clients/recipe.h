#pragma once

#include "tests/support/fixture.h"
#include "tests/support/manual.h"

namespace outbox::test {

inline const std::string kEventId = "0b6f3c1e-5a7d-4e29-8c44-91d2f07ab35e";
inline const std::string kOrder = R"({"total": 1999})";

// The first block of docs/recipes.md that contains `text`.
inline std::string recipe(const std::string& text) { return documented_block("recipes.md", text); }

// The flags that give the relay the block whose first line is the comment `title`.
inline Strings recipe_settings(const std::string& title) {
  static const TempDir dir;
  return {"--config", dir.write(title + ".toml", recipe("# " + title + "\n"))};
}

// A file that scripts/test-clients has installed or built.
inline std::string client(const std::string& path) { return OUTBOX_CLIENTS_DIR "/" + path; }

inline Strings python(const std::string& program) {
  return {client("python/.venv/bin/python"), client("python/" + program)};
}

}  // namespace outbox::test
