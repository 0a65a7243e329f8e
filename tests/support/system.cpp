#include "tests/support/system.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

namespace outbox::test {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / ("outbox-relay." + unique_name())) {
  using std::filesystem::perms;
  std::filesystem::create_directory(path_);
  // PostgreSQL may run as another user.
  std::filesystem::permissions(path_, perms::owner_all | perms::group_exec | perms::others_exec);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::write(const std::string& name, const std::string& content) const {
  std::string path = path_ + "/" + name;
  std::ofstream file(path);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file << content << std::flush;
  return path;
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

std::string env_or(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value && *value != '\0' ? value : fallback;
}

std::string unique_name() { return "t" + std::to_string(getpid()) + "_" + std::to_string(std::random_device()()); }

}  // namespace outbox::test
