#pragma once

#include "tests/support/sandbox.h"

namespace outbox::test {

// A database on a sandbox's private server that subscribes to all of the sandbox's tables, through the publication
// "everything". Methods throw when a step fails or times out.
class Subscriber {
 public:
  // Copies the tables that exist, the default outbox among them, and waits until it has their rows.
  explicit Subscriber(Sandbox& box);

  // Runs the SQL that `init` has printed for subscribers.
  void prepare_as_printed(const std::string& output) const;
  // Returns once it has every table, and a row that is written now.
  void refresh_and_catch_up();

 private:
  Sandbox& box_;
  std::string url_;
  int rows_ = 0;
};

}  // namespace outbox::test
