#pragma once

#include <atomic>
#include <future>
#include <string>

namespace outbox::test {

// An application that commits one event after another into the default table, with bodies counting up from `first`.
class Writer {
 public:
  Writer(const std::string& url, int first);
  Writer(const Writer&) = delete;
  ~Writer() { stopping_ = true; }

  // The last body known to be committed. One more may be on its way.
  int last() const { return last_; }
  void wait_for_more(int count) const;
  // Returns the last body, or throws if an insert failed.
  int stop();

 private:
  void write(const std::string& url);

  std::atomic<int> last_;
  std::atomic<bool> stopping_ = false;
  std::future<void> done_;
};

}  // namespace outbox::test
