#include "tests/support/writer.h"

#include "tests/support/sandbox.h"

namespace outbox::test {

Writer::Writer(const std::string& url, int first)
    : last_(first - 1), done_(std::async(std::launch::async, &Writer::write, this, url)) {}

void Writer::wait_for_more(int count) const {
  const int target = last_ + count;
  wait_until("event " + std::to_string(target) + " is written", [&] { return last_ >= target; });
}

int Writer::stop() {
  stopping_ = true;
  done_.get();
  return last_;
}

void Writer::write(const std::string& url) {
  Sql sql(url);
  for (; !stopping_; ++last_) {
    // Pausing between insert and commit means that a transaction is open at almost every moment.
    sql(kInsertEvents + "VALUES ('order', 1, 'placed', '" + std::to_string(last_ + 1) + "'); SELECT pg_sleep(0.005)");
  }
}

}  // namespace outbox::test
