#include "tests/support/runbook.h"

#include <algorithm>

namespace outbox::test {

std::map<std::string, Strings> read_runbooks() {
  std::map<std::string, Strings> runbooks;
  std::string title;
  std::optional<std::size_t> indent;  // of the block being read
  for (const std::string& line : lines(read_file(OUTBOX_SOURCE_DIR "/docs/recovery.md"))) {
    if (line.ends_with("```")) {
      indent.reset();
    } else if (indent) {
      runbooks[title].back() += line.substr(std::min(*indent, line.size())) + "\n";
    } else if (line.ends_with("```sh")) {
      indent = line.find('`');
      runbooks[title].emplace_back();
    } else if (line.starts_with("## ")) {
      title = line.substr(3);
    }
  }
  return runbooks;
}

}  // namespace outbox::test
