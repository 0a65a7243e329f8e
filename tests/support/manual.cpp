#include "tests/support/manual.h"

#include <algorithm>
#include <optional>

#include "tests/support/process.h"

namespace outbox::test {

std::string documented_block(const std::string& page, const std::string& text) {
  std::optional<std::size_t> margin;  // set inside a block
  std::string block;
  for (const std::string& line : lines(read_file(OUTBOX_SOURCE_DIR "/docs/" + page))) {
    if (const std::size_t fence = line.find("```"); fence == std::string::npos) {
      if (margin) block += line.substr(std::min(*margin, line.size())) + "\n";
    } else if (block.find(text) != std::string::npos) {
      return block;
    } else {
      margin = margin ? std::nullopt : std::optional{fence};
      block.clear();
    }
  }
  throw std::runtime_error("no block with '" + text + "' in " + page);
}

}  // namespace outbox::test
