#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/help.h"
#include "cli/reference/reference.h"
#include "cli/settings/table.h"

namespace outbox {
namespace {

/// The words that a synopsis such as "hold|park" or "list | add ID" offers, separated by spaces. Capitals stand for
/// the user's own text.
std::string choices_in(std::string_view synopsis) {
  std::vector<std::string> words;
  for (const auto alternative : split(synopsis, '|')) {
    const auto word = split(trim(alternative), ' ').front();
    if (!word.empty() && word == lowercase(word)) words.emplace_back(word);
  }
  return join(words, " ");
}

std::string zsh_flag(const Setting& setting) {
  const auto help = replace_all(replace_all(setting.help, "[", "\\["), "]", "\\]");
  const auto flag = fmt::format("{}--{}", setting.repeatable() ? "*" : "", setting.name);
  if (setting.form == Setting::Form::flag) return shell_word(fmt::format("{}[{}]", flag, help));
  const auto choices = choices_in(setting.placeholder);
  auto action = choices.empty() ? " " : "(" + choices + ")";
  if (setting.placeholder == "FILE") action = "_files";
  return shell_word(fmt::format("{}=[{}]:{}:{}", flag, help, replace_all(setting.placeholder, ":", "\\:"), action));
}

}  // namespace

std::string bash_completion() {
  std::string values;
  for (const auto& setting : all_settings()) {
    if (setting.form == Setting::Form::flag) continue;
    values += fmt::format("    --{}) {} ;;\n", setting.name,
                          setting.placeholder == "FILE" ? "compopt -o default; return"
                                                        : fmt::format("offer='{}'", choices_in(setting.placeholder)));
  }
  std::string flags;
  std::vector<std::string> verbs;
  for (const auto& verb : all_verbs()) {
    verbs.emplace_back(verb.name);
    auto offer = choices_in(verb.operands) + " --help";
    for (const auto& setting : all_settings()) {
      if (setting.belongs_to(verb.name)) offer += fmt::format(" --{}", setting.name);
    }
    flags += fmt::format("      {}) offer='{}'; break ;;\n", verb.name, trim(offer));
  }
  // Bash splits --flag=value into three words.
  return fmt::format(R"(# shellcheck shell=bash
_outbox_relay() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} word offer='{} --help --version'
  [[ $typed != = ]] || typed=
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD - 1}}"; do
    case $word in
{}    esac
  done
  case $previous in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$typed")
}}
complete -F _outbox_relay outbox-relay
)",
                     join(verbs, " "), flags, values);
}

std::string zsh_completion() {
  std::string verbs;
  std::string flags;
  for (const auto& verb : all_verbs()) {
    verbs += fmt::format("  {}\n", shell_word(fmt::format("{}:{}", verb.name, page_of(verb).summary)));
    flags += fmt::format("  {}) _arguments '--help[show the help]'", verb.name);
    if (!verb.operands.empty()) flags += fmt::format(" '1:action:({})' '*:id:()'", choices_in(verb.operands));
    for (const auto& setting : all_settings()) {
      if (setting.belongs_to(verb.name)) flags += " \\\n    " + zsh_flag(setting);
    }
    flags += " ;;\n";
  }
  return fmt::format(R"(#compdef outbox-relay
local -a verbs=(
{})
if ((CURRENT == 2)); then
  _describe verb verbs
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     verbs, flags);
}

}  // namespace outbox
