// Usage: write-reference FOLDER
#include <filesystem>
#include <fstream>

#include "cli/reference/reference.h"

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const auto write = [&](const char* name, const std::string& text) {
    return (std::ofstream{std::filesystem::path{arguments[1]} / name} << text << std::flush).good();
  };
  return write("outbox-relay.1", outbox::man_page()) && write("outbox-relay.bash", outbox::bash_completion()) &&
                 write("_outbox-relay", outbox::zsh_completion())
             ? 0
             : 1;
}
