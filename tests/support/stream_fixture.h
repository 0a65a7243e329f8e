#pragma once

#include "tests/support/fixture.h"
#include "tests/support/stream_reader.h"

namespace outbox::test {

// A sandbox whose commands go to its stream, which init() creates.
class StreamTest : public SandboxTest {
 protected:
  explicit StreamTest(const SandboxOptions& options = {}, const std::string& plugin_name = plugins().back())
      : SandboxTest(options, plugin_name) {
    destination = stream.flags(stream.port());
  }

  // What a command that has to succeed adds to the stream.
  Messages stored_by(const Strings& arguments) {
    EXPECT_TRUE(exits(0, command(arguments)));
    return stream.take_all();
  }

  // Between these two calls the relay may do what it likes. Afterwards, the database has forgotten that it did.
  void save_slot() { sql("SELECT pg_copy_logical_replication_slot('" + slot + "', '" + slot + "_saved')"); }
  void rewind_slot() {
    drop_slot(slot);
    sql("SELECT pg_copy_logical_replication_slot('" + slot + "_saved', '" + slot + "')");
    forget_position();
  }

  StreamReader stream{*this};
  const Strings kDrain = {"run", "--drain"};
};

}  // namespace outbox::test
