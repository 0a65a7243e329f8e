#pragma once

#include "tests/support/fixture.h"
#include "tests/support/parking.h"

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
  // Ends the subscription, drops the sandbox's slots, and sends its later commands to the subscriber.
  void take_over();

 private:
  Sandbox& box_;
  std::string url_;
  int rows_ = 0;
};

// After take_over(), with one event parked before it.
inline void expect_a_new_primary_to_serve(Sandbox& box) {
  EXPECT_TRUE(exits(2, box.command({"run", "--drain"}), {"incomplete", "init"}));
  EXPECT_TRUE(exits(3, box.command({"init"}), {"--accept-gap"}));
  box.init({"--accept-gap"});
  Sql sql(box.postgres_url);
  sql(kInsertEvents + "VALUES ('order', '1', 'placed', '7'), ('order', '2', repeat('long', 100), '8')");
  EXPECT_EQ(numbers(box.drain(kParkInvalid)), Numbers{7});
  EXPECT_EQ(sql("SELECT fields ->> 'payload' FROM outbox_relay.parked ORDER BY entry"), (Strings{"0", "8"}));
}

}  // namespace outbox::test
