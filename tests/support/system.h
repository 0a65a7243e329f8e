#pragma once

#include <string>
#include <utility>

namespace outbox::test {

// Returns `result`, or throws with errno if it is negative.
int checked(int result, const char* call);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

// A new folder, removed with its contents on destruction.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  // Writes a file in the folder and returns its path.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::string path_;
};

// Empty if the file does not exist.
std::string read_file(const std::string& path);

// The environment variable, or `fallback` if it is unset or empty.
std::string env_or(const char* name, const std::string& fallback);

// A name that no other test uses, valid without quotes for a database, role, slot, vhost or user.
std::string unique_name();

}  // namespace outbox::test
