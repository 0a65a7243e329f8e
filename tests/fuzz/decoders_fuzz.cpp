// The input is frames, each ended by the line "--". Both decoders get them, and must give an Error or a whole row.
#include "cdc/decode/decoder.h"

namespace outbox {
namespace {

void decode_all(Decoder& decoder, std::string_view input) {
  constexpr std::string_view kSeparator = "\n--\n";
  try {
    for (auto end = input.find(kSeparator); end != std::string_view::npos; end = input.find(kSeparator)) {
      const auto change = decoder.decode(input.substr(0, end));
      if (const auto* row = std::get_if<Row>(&change)) invariant(row->values.size() == row->layout->size());
      input.remove_prefix(end + kSeparator.size());
    }
  } catch (const Error& error) {
    invariant(reaction_to(error.fault(), Phase::has_connected) == Reaction::retry);
  }
}

}  // namespace
}  // namespace outbox

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  outbox::DecoderConfig config{.tables = {{.names = {{"public", "outbox"}}}}, .message_prefix = "events"};
  outbox::decode_all(*outbox::make_pgoutput_decoder(config), {data, size});
  outbox::decode_all(*outbox::make_wal2json_decoder(config), {data, size});
  config.is_early = true;
  outbox::decode_all(*outbox::make_pgoutput_decoder(config), {data, size});
  return 0;
}
