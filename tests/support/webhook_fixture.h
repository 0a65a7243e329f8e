#pragma once

#include "tests/support/fixture.h"
#include "tests/support/webhook.h"

namespace outbox::test {

// A slot whose commands post to `hook`.
class WebhookTest : public SandboxTest {
 protected:
  explicit WebhookTest(const SandboxOptions& options = {}) : SandboxTest(options) {
    destination = hook.flags(hook.port());
    init();
  }

  Outcome run_drain(const Strings& flags = {}) { return command(Strings{"run", "--drain"} + flags); }

  // What a drain that has to succeed delivers.
  Messages posted(const Strings& flags = {}) {
    EXPECT_TRUE(exits(0, run_drain(flags)));
    return hook.take_all();
  }

  Webhook hook;
  TempDir files;
};

}  // namespace outbox::test
