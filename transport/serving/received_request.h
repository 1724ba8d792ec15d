// A request that has reached an owner: who sent it, its payload, and whether it is still wanted.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tensorhold/future.h"
#include "transport/auth/curve_keys.h"
#include "transport/message.h"
#include "transport/session/handling.h"

namespace tensorhold {

// Whose lease it is. Constant.
struct ClientInfo {
  LeaseId lease = 0;
  Incarnation origin = 0;
  std::uint64_t term = 0;
  std::string holder;
  std::string host;
  std::uint32_t pid = 0;
  Duration ttl{};
  Time since;
  KeyId key;                             // that opened it; empty on an owner without keys
  std::optional<PartitionId> partition;  // in a replicated cluster, unless the lease is with the process
};

// The memory that one lease's replies keep while they wait for the network. Confined to the owner's loop.
class ReplyBacklog : public std::enable_shared_from_this<ReplyBacklog> {
 public:
  explicit ReplyBacklog(std::uint64_t limit) : limit_(limit) {}  // 0 for none

  // It counts until the result is dropped. Replies from the same memory, as pulls of one version are, count
  // once.
  std::shared_ptr<void> count(const Payload& payload);

  // Call it before making a reply that may be large. Throws kResourceExhausted.
  void require_room() const;

 private:
  std::uint64_t limit_;
  std::uint64_t bytes_ = 0;
  std::map<const Storage*, std::weak_ptr<void>> counted_;
};

// The layer above derives from it to add what the body says. Confined to the owner's loop, unless a member
// says otherwise.
class ReceivedRequest {
 public:
  const Request& request() const { return std::get<Request>(packet->body); }

  // Whether the caller gave up, or its lease ended. Any thread may ask.
  bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }
  Future<> when_abandoned();
  void abandon();

  // Throws unless work may still start at `now`. Any thread may call it.
  void require_wanted(Time now) const;
  void require_in_time(Time now) const;

  // Notes a span, if the request is traced. Any thread may call it.
  void note(const std::string& owner, const char* name, Time start, Time end) const;

  Handling handling;
  std::shared_ptr<const ClientInfo> client;
  std::shared_ptr<const Packet> packet;
  std::shared_ptr<const ReplyBacklog> backlog;  // the lease's
  std::shared_ptr<Storage> data;                // the payload, for a service to take
  std::vector<Tensor> lent;                     // or, if it was lent, its pieces in the client's own memory
  Payload sink;                                 // where the client wants the reply's, if anywhere
  std::uint64_t counted_bytes = 0;              // of it, against the lease's share
  std::optional<Error> refusal;                 // set if the payload could not be received
  std::shared_ptr<Trace> trace;
  Time arrived;   // the first packet
  Time admitted;  // the last
  Time deadline;
  bool parked = false;       // it waits for what other clients may never do, and has nothing half done
  bool has_written = false;  // and has only its reads left

 private:
  std::atomic<bool> abandoned_ = false;
  std::optional<Promise<>> abandonment_;
};

using ReceivedPtr = std::shared_ptr<ReceivedRequest>;

}  // namespace tensorhold
