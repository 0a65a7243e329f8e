// The input is what a broker sends, and also the text of a message. Neither may give anything but a result or an error.
#include "publisher/stream/encoding.h"

namespace outbox::stream {
namespace {

template <typename Read>
void try_reading(const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    invariant(error.fault() == Fault::temporary);
  }
}

void read_as_every_reply(const Fields& reply) {
  try_reading([&] {
    auto fields = reply;
    std::ignore = read_members(fields);
  });
  try_reading([&] {
    auto fields = reply;
    std::ignore = read_properties(fields);
  });
  try_reading([&] {
    auto fields = reply;
    std::ignore = read_strings(fields);
  });
  try_reading([&] {
    auto fields = reply;
    std::ignore = read_highest_version(fields, Command::publish);
  });
}

void read_frames(std::string_view bytes) {
  while (const auto frame = take_frame(bytes)) {
    if (const auto* reply = std::get_if<Reply>(&*frame)) read_as_every_reply(reply->fields);
    if (const auto* chunk = std::get_if<Chunk>(&*frame)) {
      for (const auto message : chunk->messages) std::ignore = read_stamp(message);
    }
  }
}

// No text of a row can forge a stamp, or hide the true one.
void encode_as_message(std::string_view bytes) {
  const std::string name{bytes.substr(0, bytes.size() / 4)};
  const Message message{
      .route = {name, name}, .id = name, .type = name, .headers = {{name, {std::string{bytes}}}}, .body = bytes};
  for (const auto& stamp : {std::optional<Stamp>{}, std::optional{Stamp{stable_hash(bytes), Lsn{1}, 2}}}) {
    Entry entry;
    try {
      encode(message, stamp, {.is_before_3_13 = true, .frame_size = {2000}}, {1500}, entry);
    } catch (const InvalidEvent&) {
      return;
    }
    invariant(read_stamp(entry.bytes) == stamp && entry.bytes.ends_with(bytes) && entry.bytes.size() < 2000);
  }
}

}  // namespace
}  // namespace outbox::stream

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace outbox::stream;
  const std::string_view input{data, size};
  std::string framed;  // so that the fuzzer need not guess a length
  append_field(framed, Blob{input});
  try_reading([&] { read_frames(input); });
  try_reading([&] { read_frames(framed); });
  std::ignore = read_stamp(input);
  encode_as_message(input);
  return 0;
}
