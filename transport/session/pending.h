// A client's request, from its submission until it is finished.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/recycling.h"
#include "tensorhold/future.h"
#include "transport/message.h"
#include "transport/payload/region_exporter.h"
#include "transport/session/handling.h"

namespace tensorhold {

class Epoch;
class Observation;

// What a request says and carries, when that is known only after the request has taken its place.
struct LateContents {
  Body body;
  Payload payload;
  std::optional<Payload> sink;
};

// A read that is more than one request, or may wait for other clients. See Note [Reads first].
struct OpenRead {
  Future<> over;
  bool may_wait = false;
  bool is_repeated = false;  // its caller sets this before each call but the first

  // These change under the requester's lock.
  int patient_sessions = 0;
  bool has_given_way = false;  // when the last of those lost its patience
  bool is_overtaken = false;   // it went again after it had given way
};

// What a session knows of a request.
struct Pending : Recycled {
  virtual ~Pending() = default;
  Request& request() const { return std::get<Request>(head->body); }

  bool may_have_written() const { return request().resent && handling.retry == Retry::kRetryInSession; }

  std::shared_ptr<Packet> head;
  Handling handling;
  Payload payload;
  std::optional<Payload> sink;                        // takes the reply's payload, if that is of its size
  Device device;                                      // where a value that comes back is to be kept
  std::optional<Future<LateContents>> late_contents;  // take the place of the body, payload and sink
  std::shared_ptr<OpenRead> open_read;
  bool reads = false;  // a named object
  bool awaits_contents = false;
  bool paced = false;
  bool awaited = false;     // its caller waits for it, and so will see how it ends
  bool is_patient = false;  // it waits even for an owner that the cluster has given up
  const char* advice = nullptr;
  std::size_t copied_bytes = 0;
  std::size_t staged_bytes = 0;
  Time submitted;
  Time deadline;

  std::uint64_t number = 0;  // of the head; 0 until that has been sent
  RequestId free_id = 0;     // of a write: the next that a read may take to go before it
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;  // of the reply; they go to `sink`, which may be laid over `data`
  int copies = 0;                    // that are under way; see Note [Copies]
  bool has_written = false;          // under an earlier lease, as the start of a reply has shown
  bool is_called_off = false;        // it is not sent, or not sent again
  std::uint64_t losses = 0;          // that the owner was known to have had when it was last sent
  RegionExporter::Arrays exposed;    // the caller's arrays that the owner uses in place
  Time started;
  Time answered;

  // When it is finished: an error, or the reply. A reply with a payload but no `data` filled the sink.
  std::optional<Error> error;
  Reply reply;
  std::shared_ptr<Storage> data;
  bool missed_sink = false;
  LeaseId lease = 0;
  Incarnation incarnation = 0;
  HistoryId history = 0;
};

// Note [Copies]
// A large chunk is copied with the session's lock released. The session hands the copy out as an effect, and
// other threads may bring it events until on_copied(). So, while a copy is under way:
//   - Its request is not handed back, even if it is given up, since the caller could then free its buffers.
//   - An upload lets no other request's packet go, which keeps the order and the ring's next slot.
//   - A download's packet is not acknowledged, since the owner would then reuse its slot in the ring.
struct ChunkCopy {
  // Call it under no lock.
  void run() {
    try {
      std::exchange(work, nullptr)();
    } catch (...) {
      failure = Error::current();
    }
  }

  Pending* pending = nullptr;
  bool is_upload = false;
  std::function<void()> work;
  std::optional<Error> failure;
};

// What a session's driver must do after an event.
struct SessionEffects {
  std::vector<Message> sends;
  std::vector<std::unique_ptr<Pending>> finished;
  std::optional<Future<>> awaited;  // call resume() when it is complete
  std::optional<ChunkCopy> copy;    // send at once, run it, and call on_copied(), before any other message
  bool redial = false;              // the connection has been silent for long
  std::optional<Error> rollback;    // to warn of

  bool may_upload =
      true;  // the driver clears it if its thread has copied enough, and is then asked to resume()
};

// An owner's process, or whoever is the head of a partition.
struct Destination {
  Destination(MemberIndex owner = 0) : index(owner) {}  // NOLINT(google-explicit-constructor)
  static Destination partition(PartitionId id) {
    Destination head(id);
    head.is_partition = true;
    return head;
  }

  std::uint32_t index;
  bool is_partition = false;
};

// What a requester knows of a request. The layer above derives from it, and so hears how it ends.
struct OutgoingRequest : Pending {
  // Called once, under no lock. If the request involves a GPU, this runs on that GPU's courier.
  virtual void complete() = 0;

  // Set by whoever submits it.
  bool holds_barrier = true;
  bool unhurried = false;  // nobody waits for it yet, so a small one may be held back to share a message
  bool has_spans = true;   // of its own in a trace, beside those that its reply brings

  // The epochs outlive the members of a derived class, and so all that its promise holds.
  std::shared_ptr<Epoch> epoch;
  std::shared_ptr<Epoch> write_epoch;
  Destination to;
  std::vector<std::shared_ptr<Feed>> feeds;  // of the sink
  std::shared_ptr<Trace> trace;
  std::shared_ptr<Observation> observation;
  std::shared_ptr<std::atomic<bool>> interrupted;
  std::shared_ptr<void> receipt;  // of a held reply: the owner lets go when this is destroyed
};

}  // namespace tensorhold
