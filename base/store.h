#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/event.h"
#include "base/set_aside.h"

namespace outbox {

/// An event that is done with, and whose row is to be cleaned up.
struct Receipt {
  std::string row_id;
  std::optional<std::uint32_t> xid;  ///< The transaction that must be visible before the row can be found.
  Row row;                           ///< Without its payload and headers, for a key that has more columns than the id.
};

struct StoreBatch {
  std::vector<Receipt> receipts;
  SetAsideWork set_aside;              ///< Done after the clean-up, so a crash in between leaves something to retry.
  std::optional<std::string> held_id;  ///< Asks whether an operator wants this message parked.
};

struct StoreResult {
  std::optional<Error> failure;  ///< Without one, all of the batch is durable. With one, any part may be.
  bool park_requested = false;
  SetAsideAnswer set_aside;
};

/// The database writes that settling an event can need. One batch at a time; repeating a batch is harmless.
/// No call blocks.
class Store {
 public:
  virtual ~Store() = default;

  /// Whether the row of a confirmed event has to be deleted or marked before the event is settled.
  [[nodiscard]] virtual bool cleans_table() const = 0;

  virtual void begin(StoreBatch batch) = 0;

  /// The result of the batch that was begun, once. The main loop is woken when there is one.
  virtual std::optional<StoreResult> poll() = 0;

  /// Closes the connection when the running batch, if any, has ended. The next batch opens another.
  virtual void disconnect() = 0;
};

}  // namespace outbox
