#pragma once

#include <string>

#include "cli/verbs/verbs.h"

namespace outbox {

/// Every verb accepts the shared settings, so that one file or environment serves them all. Its help names only those
/// that make a difference to it.
struct HelpPage {
  std::string_view verb;
  std::string_view summary;
  std::string_view about;
  std::string_view examples;
  /// The flags that matter most, one on a line. Words after a name replace those of the settings table.
  std::string_view leading;
  /// The other settings that it uses, by name or by the title of their group.
  std::string_view others;
};

[[nodiscard]] const HelpPage& page_of(const Verb& verb);

/// What `VERB --help` prints, or the overview if `verb` is null.
[[nodiscard]] std::string help_text(const Verb* verb);

}  // namespace outbox
