#include "tests/support/manual.h"

#include <algorithm>
#include <optional>

namespace outbox::test {
namespace {

struct Block {
  std::string section;
  std::string language;
  std::string text;
};

std::vector<Block> read_blocks(const std::string& page) {
  std::vector<Block> blocks;
  std::string section;
  std::optional<std::size_t> margin;  // set inside a block
  for (const std::string& line : lines(read_file(OUTBOX_SOURCE_DIR "/docs/" + page))) {
    if (const std::size_t fence = line.find("```"); fence != std::string::npos) {
      if (!margin) blocks.push_back({section, line.substr(fence + 3)});
      margin = margin ? std::nullopt : std::optional{fence};
    } else if (margin) {
      blocks.back().text += line.substr(std::min(*margin, line.size())) + "\n";
    } else if (line.starts_with("## ")) {
      section = line.substr(3);
    }
  }
  return blocks;
}

}  // namespace

std::string documented_block(const std::string& page, const std::string& text) {
  for (const Block& block : read_blocks(page)) {
    if (block.text.find(text) != std::string::npos) return block.text;
  }
  throw std::runtime_error("no block with '" + text + "' in " + page);
}

std::map<std::string, Strings> read_runbooks(const std::string& page) {
  std::map<std::string, Strings> runbooks;
  for (const Block& block : read_blocks(page)) {
    if (block.language == "sh") runbooks[block.section].push_back(block.text);
  }
  return runbooks;
}

}  // namespace outbox::test
