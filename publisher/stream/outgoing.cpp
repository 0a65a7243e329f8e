#include "publisher/stream/outgoing.h"

#include <fmt/core.h>

namespace outbox::stream {
namespace {

constexpr std::size_t kCountOffset = 4 + 2 + 2 + 1;  // after size, command, version and publisher
constexpr std::size_t kPublishHead = kCountOffset + 4;

std::size_t size_in_frame(const Entry& entry) {
  return sizeof(PublishingId) + (entry.filter.empty() ? 0 : 2 + entry.filter.size()) + 4 + entry.bytes.size();
}

}  // namespace

void Entry::require_fit(Bytes frame_size) const {
  const auto needed = kPublishHead + size_in_frame(*this);
  if (needed <= frame_size.count) return;
  throw InvalidEvent{
      fmt::format("it needs a frame of {} bytes, and the broker's stream.frame_max or the URL's frame_max allows {}",
                  needed, frame_size.count)};
}

void Outgoing::add(std::string_view frame) {
  open_.reset();
  bytes_ += frame;
}

// Version 2 of the command gives each message a filter value.
void Outgoing::add(PublisherId publisher, PublishingId id, const Entry& entry, Bytes frame_size) {
  const bool has_filter = !entry.filter.empty();
  if (!open_ || open_->publisher != publisher || open_->has_filters != has_filter ||
      bytes_.size() - open_->start + size_in_frame(entry) > frame_size.count) {
    open_ = {bytes_.size(), publisher, has_filter};
    append_field(bytes_, std::uint32_t{});
    append_field(bytes_, static_cast<std::uint16_t>(Command::publish));
    append_field(bytes_, static_cast<std::uint16_t>(has_filter ? 2 : 1));
    append_field(bytes_, publisher);
    append_field(bytes_, std::uint32_t{});
  }
  append_field(bytes_, id);
  if (has_filter) append_field(bytes_, entry.filter);
  append_field(bytes_, Blob{entry.bytes});
  patch_big_endian(bytes_, open_->start, static_cast<std::uint32_t>(bytes_.size() - open_->start - 4));
  patch_big_endian(bytes_, open_->start + kCountOffset, ++open_->messages);
}

void Outgoing::written(std::size_t count) {
  constexpr std::size_t kLargestIdleBuffer = 4 << 20;
  open_.reset();
  bytes_.erase(0, count);
  if (bytes_.empty() && bytes_.capacity() > kLargestIdleBuffer) bytes_.shrink_to_fit();
}

}  // namespace outbox::stream
