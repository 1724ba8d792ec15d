// How a client sends an operation, and what comes back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "protocol/operations.h"
#include "tensorhold/future.h"
#include "tensorhold/rref.h"
#include "transport/session/requester.h"

namespace tensorhold {

// What a request says and carries, when that is known only after the request has taken its place.
struct Contents {
  Operation operation;  // handled by the traits of the operation that was submitted
  Payload payload;
  std::optional<Payload> sink;
};

struct Submission {
  Operation operation;
  Time deadline = kNever;
  Site site;
  Payload payload;
  std::optional<Payload> sink;  // takes the reply's payload, if that is of its size
  bool copied = false;          // the payload is a copy, which counts towards kMaxCopiedBytes
  bool holds_barrier = true;
  bool unhurried = false;  // nobody waits for it yet, so a small one may be held back to share a message

  // The payload counts towards FlowLimits::unapplied_bytes. Only for a request whose answer waits for no
  // other client and no later request, so that holding those back cannot deadlock.
  bool paced = false;

  const char* advice = nullptr;  // for a Timeout, if there is better than to wait longer
  Device device;                 // where what comes back is to be kept; see complete_on_gpus()
  std::optional<Future<Contents>> late_contents;  // with host tensors only; later requests wait behind it
  std::uint64_t late_bytes = 0;  // the pinned memory that waits for it, which counts towards kMaxStagedBytes
  bool is_patient = false;       // it waits even for an owner that the cluster has given up

  // See Note [Reads first].
  bool reads = false;
  std::shared_ptr<OpenRead> open_read;

  // Starts what involves a GPU, and is all of submitting that can fail for a tensor. Harmless to repeat.
  void stage();
  bool is_staged = false;
};

struct Response {
  // Throws if the owner answered with something else.
  template <class T>
  const T& as() const {
    if (const T* held = std::get_if<T>(&result)) return *held;
    throw Error(Code::kConflict, "the owner's reply is of the wrong kind").at("", Outcome::kUnknown);
  }

  Result result;                  // never an Error: that fails the future
  std::shared_ptr<Storage> data;  // the payload, unless it went to the sink
  bool filled_sink = false;
  bool missed_sink = false;  // there was one, of another size
  Incarnation incarnation = 0;
  LeaseId lease = 0;
  HistoryId history = 0;
  std::shared_ptr<void> receipt;  // of a held reply: the owner lets go when this is destroyed
};

// Of the partition that answered. One that keeps nothing across a restart has a new one in each run.
inline HistoryId history_of(const Response& response) {
  return response.history != 0 ? response.history : response.incarnation;
}

struct Submitted {
  RequestId id = 0;
  Future<Response> response;
};

// For an operation that is addressed to the process; the others go through the Router. Requests to one owner
// are admitted in the order submitted. Never waits. Throws kClosed.
Submitted submit(Requester& requester, Destination to, Submission&& submission);

// The requests of one call to several owners. Nothing is sent before submit(), which takes all or none.
class Call {
 public:
  Future<Response> add(Destination to, Submission&& submission);

  // As Requester::submit(). There is at least one request.
  RequestId submit(Requester& requester) && { return requester.submit(requests_); }

 private:
  RecycledVector<std::unique_ptr<OutgoingRequest>> requests_;
};

}  // namespace tensorhold
