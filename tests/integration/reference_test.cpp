// The man page and the shell completions, through the programs that read them.
#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

const std::string kReference = OUTBOX_REFERENCE_DIR;

Strings offered_by_bash(const Strings& words) {
  const std::string script =
      R"(source "$0"; COMP_WORDS=(outbox-relay "$@") COMP_CWORD=$#; _outbox_relay; printf '%s\n' "${COMPREPLY[@]}")";
  return lines(Process(Strings{"bash", "-c", script, kReference + "/outbox-relay.bash"} + words).wait().out);
}

TEST(Reference, TheManPageHasEveryFlagThatHelpShows) {
  const Outcome page = Process({"groff", "-ww", "-man", "-Tascii", "-P-cbou", kReference + "/outbox-relay.1"}).wait();
  EXPECT_EQ(page.status, 0);
  EXPECT_EQ(page.err, "");
  std::size_t flags = 0;
  for (const std::string& verb : offered_by_bash({""})) {
    if (verb.starts_with('-')) continue;
    for (const std::string& line : lines(Process({relay_binary(), verb, "--help"}).wait().out)) {
      if (!line.starts_with("  --")) continue;
      ++flags;
      EXPECT_TRUE(mentions(page.out, {line.substr(2, line.find(' ', 2) - 2), "outbox-relay " + verb}));
    }
  }
  EXPECT_GT(flags, 100U);
}

TEST(Reference, BashCompletesVerbsFlagsAndChoices) {
  EXPECT_EQ(offered_by_bash({"r"}), (Strings{"run", "replay"}));
  EXPECT_EQ(offered_by_bash({"run", "--dr"}), Strings{"--drain"});
  EXPECT_EQ(offered_by_bash({"replay", "--dr"}), Strings{"--dry-run"});
  EXPECT_EQ(offered_by_bash({"parked", "re"}), Strings{"retry"});
  EXPECT_EQ(offered_by_bash({"run", "--on-invalid", ""}), (Strings{"hold", "park"}));
  EXPECT_EQ(offered_by_bash({"run", "--on-invalid", "=", "p"}), Strings{"park"});
}

TEST(Reference, ZshCompletesVerbsFlagsAndChoices) {
  const std::string script = R"(zmodload zsh/zpty; zpty shell zsh -f
      zpty -w shell "fpath=($1 \$fpath); autoload compinit; compinit -u -D; outbox-relay() { print -r -- \"<\$*>\" }"
      zpty -w shell $'outbox-relay park\tdisc\t--on-inv\tpa\t--trust-p\t'
      zpty -r shell seen '*<parked*>*'; print -r -- $seen)";
  EXPECT_TRUE(exits(0, Process({"zsh", "-fc", script, "zsh", kReference}, {"TERM=xterm"}).wait(),
                    {"<parked discard --on-invalid=park --trust-proxy>"}));
}

}  // namespace
}  // namespace outbox::test
