#include "relay/mapping/topic.h"

#include "base/text.h"

namespace outbox {

bool matches_topic(std::string_view pattern, std::string_view routing_key) {
  const auto words_of = [](std::string_view text) {
    return text.empty() ? std::vector<std::string_view>{} : split(text, '.');
  };
  const auto wanted = words_of(pattern);
  const auto words = words_of(routing_key);
  // Only the last # has to be retried with more words, so no pattern takes more than quadratic time.
  std::size_t at = 0;
  std::optional<std::pair<std::size_t, std::size_t>> retry;
  for (std::size_t word = 0; word < words.size();) {
    if (at < wanted.size() && wanted[at] == "#") {
      retry = {++at, word};
    } else if (at < wanted.size() && (wanted[at] == "*" || wanted[at] == words[word])) {
      ++at;
      ++word;
    } else if (retry) {
      at = retry->first;
      word = ++retry->second;
    } else {
      return false;
    }
  }
  while (at < wanted.size() && wanted[at] == "#") ++at;
  return at == wanted.size();
}

}  // namespace outbox
