#pragma once

#include <algorithm>
#include <string>

#include "tests/support/fixture.h"
#include "tests/support/json_items.h"

namespace outbox::test {

// For tests that stage a problem, see `check` find it, and apply the fix that it prints.
class CheckTest : public SandboxTest {
 protected:
  using SandboxTest::SandboxTest;

  // Runs `check --json`, and returns the first finding of that name.
  std::string find(const std::string& check, const Strings& flags = {}) {
    report = command(Strings{"check", "--json"} + flags);
    EXPECT_EQ(json_at(report.out, "/ok"), report.status == 0 ? "true" : "false");
    for (const std::string& finding : json_items(report.out, "/findings")) {
      if (json_at(finding, "/check") == check) return finding;
    }
    throw std::runtime_error("no finding " + check + " in " + report.out);
  }

  void expect_ok(const std::string& check, const Strings& flags = {}) {
    EXPECT_EQ(json_at(find(check, flags), "/status"), "ok") << report.out;
  }

  // Expects a failure with that exit status, or a warning if it is 0, that names `parts`. Returns the fix.
  std::string expect_finding(int exit_status, const std::string& check, const Strings& parts,
                             const Strings& flags = {}) {
    const std::string finding = find(check, flags);
    EXPECT_EQ(report.status, exit_status) << report.out;
    EXPECT_EQ(json_at(finding, "/status"), exit_status == 0 ? "warning" : "failed") << finding;
    std::string fix = json_at(finding, "/fix");
    const std::string text = json_at(finding, "/cause") + " " + fix;
    EXPECT_TRUE(mentions(text, parts));
    EXPECT_EQ(lines(text).size(), 1U) << text;
    EXPECT_FALSE(fix.empty());
    return fix;
  }

  // The same, where `run` has to exit with that status too.
  std::string expect_refusal(int exit_status, const std::string& check, const Strings& parts,
                             const Strings& flags = {}) {
    EXPECT_TRUE(exits(exit_status, command(Strings{"run"} + flags)));
    return expect_finding(exit_status, check, parts, flags);
  }

  // Gives a fix to psql, from its first statement on, and restarts the server if it says so.
  void apply(const std::string& fix) {
    const auto restart = fix.find(", and restart PostgreSQL");
    const std::string script = fix.substr(0, restart).substr(std::min(fix.find("ALTER "), fix.find("GRANT ")));
    const TempDir dir;
    Process psql(
        {Postgres::program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f", dir.write("fix", script), postgres.url(name)});
    EXPECT_TRUE(exits(0, psql.wait())) << script;
    if (restart == std::string::npos) return;
    postgres.stop();
    postgres.start();
  }

  Outcome report{};  // of the last find()
};

}  // namespace outbox::test
