// Where the scripts cannot install packages, they say how to go on.
#include <filesystem>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

const std::string kUbuntu = "PRETTY_NAME=\"Ubuntu 24.04 LTS\"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"\n";

std::string debian(const std::string& version) {
  return "PRETTY_NAME=\"Debian GNU/Linux " + version + "\"\nID=debian\nVERSION_ID=\"" + version + "\"\n";
}

// The scripts get a PATH with text tools only, so whatever goes wrong, they can neither install nor build.
class OtherSystems : public testing::Test {
 protected:
  void SetUp() override {
    for (const std::string tool : {"cat", "dirname", "echo", "fold", "sed", "sort", "tr", "xargs"}) {
      std::filesystem::create_symlink(lines(Process({"which", tool}).wait().out).at(0), dir.path() + "/" + tool);
    }
  }

  void fake_tool(const std::string& tool, const std::string& body) const {
    std::filesystem::permissions(dir.write(tool, "#!/bin/sh\n" + body + "\n"), std::filesystem::perms::owner_all);
  }

  Outcome run_on(const std::string& os_release, const std::string& script, const std::string& skip_install = "",
                 const std::string& pg_bin = "") const {
    return Process({OUTBOX_SOURCE_DIR "/scripts/" + script},
                   {"PATH=" + dir.path(), "OUTBOX_TEST_OS_RELEASE=" + dir.write("os-release", os_release),
                    "OUTBOX_SKIP_INSTALL=" + skip_install, "OUTBOX_TEST_PG_BIN=" + pg_bin})
        .wait();
  }

  const TempDir dir;
  const Strings ways_on = {"librabbitmq-dev",     "OUTBOX_TEST_PG_BIN", "OUTBOX_TEST_RABBITMQ_BIN",
                           "OUTBOX_SKIP_INSTALL", "Dockerfile",         "docker-compose.yml"};
};

TEST_F(OtherSystems, AreToldWhatToInstallEvenIfTheyHaveApt) {
  fake_tool("dpkg-query", "exit 1");
  fake_tool("apt-get", "exit 1");
  const Strings servers = {"postgresql-wal2json", "rabbitmq-server"};
  EXPECT_TRUE(exits(1, run_on(kUbuntu, "demo"), ways_on + servers + Strings{"Ubuntu 24.04 LTS"}));
  EXPECT_TRUE(exits(1, run_on(kUbuntu, "test"), ways_on + servers + Strings{"libgtest-dev", "yq"}));
  EXPECT_TRUE(exits(1, run_on(kUbuntu, "lint"), ways_on + Strings{"clang-tidy-19"}));
  EXPECT_TRUE(exits(1, run_on(debian("11"), "demo"), ways_on + Strings{"Debian GNU/Linux 11"}));
  EXPECT_TRUE(exits(1, run_on("", "demo"), ways_on + Strings{"unknown"}));
}

TEST_F(OtherSystems, ADebianWithoutAptIsToldItsOwnPackages) {
  EXPECT_TRUE(exits(1, run_on(debian("12"), "demo"), ways_on + Strings{"postgresql-15-wal2json"}));
  EXPECT_TRUE(exits(1, run_on(debian("13"), "demo"), ways_on + Strings{"postgresql-17-wal2json"}));
}

TEST_F(OtherSystems, GoOnToTheBuildOnceToldThatAllIsInstalled) {
  fake_tool("cmake", "echo the build begins >&2; exit 42");
  for (const std::string script : {"demo", "test"}) {
    EXPECT_TRUE(exits(42, run_on(kUbuntu, script, "1"), {"the build begins"})) << script;
  }
}

TEST_F(OtherSystems, HaveToNameTheirPostgres) {
  EXPECT_TRUE(exits(1, run_on(kUbuntu, "postgres-bin"), {"OUTBOX_TEST_PG_BIN"}));
  EXPECT_TRUE(exits(1, run_on(kUbuntu, "postgres-bin", "", dir.path()), {dir.path(), "OUTBOX_TEST_PG_BIN"}));
  fake_tool("postgres", "exit 0");
  EXPECT_EQ(run_on(kUbuntu, "postgres-bin", "", dir.path()).out, dir.path() + "\n");
}

}  // namespace
}  // namespace outbox::test
