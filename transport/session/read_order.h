// Keeps a client's writes behind those of its reads that may have to go again.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "transport/session/request_queue.h"

namespace tensorhold {

// Note [Reads first]
// A read that goes again after a restart or a failover would see the writes that have run since. So a write
// waits, unsent, for its client's earlier reads of the same object. Calls that a thread waits for hold
// nothing back, since whatever follows them comes from another thread, in no promised order.
//
// A set that spans partitions is read again as a new call, after the first has ended. So its reads hold
// writes back until their OpenRead is over, and the new call takes an id just below that of the first write
// that waits. The requester leaves room there.
//
// A worker's pull may wait for other workers, and all later requests stand behind the write that waits for
// it. So it gives way once every owner has been heard for a while without answering. If it must go again
// after that, it fails.
class ReadOrder {
 public:
  static constexpr RequestId kRoomForRepeats = 1024;

  static bool may_be_held(const Pending& pending) {
    return pending.handling.is_write() && pending.handling.rollback == Rollback::kBringsNews;
  }

  // Before the request joins `requests`. It may lower its id.
  void on_enqueued(Pending& pending, const RequestQueue& requests);
  static void on_rewound(const Pending& pending);
  void on_finished(const Pending& pending);

  void on_granted(bool keeps_state);
  void on_heard(Time now);

  // Whether the request, which is the next to be sent, has to wait.
  bool holds(const Pending& pending, Time now, SessionEffects& out);

 private:
  struct Read {
    RequestId id = 0;
    std::string object;              // "" for several tables
    std::shared_ptr<OpenRead> open;  // null if the read ends with its request
    bool is_awaited = false;
    bool has_lost_patience = false;
  };

  std::deque<Read> reads_;  // by id
  std::optional<Time> held_since_;
  RequestId held_ = 0;
  bool keeps_state_ = false;  // else a read that ends with its request cannot go again with success
};

}  // namespace tensorhold
