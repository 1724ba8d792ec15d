// The replies of one lease that are not sent whole yet.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "core/recycling.h"
#include "transport/message.h"
#include "transport/payload/ring.h"
#include "transport/serving/received_request.h"

namespace tensorhold {

// Replies of one packet overtake the others, which go one after the other. One with GPU tensors first waits
// aside until it is staged and its first chunk has landed, so that it holds up none that needs no GPU.
class ReplyQueue {
 public:
  // `owner` is the name that a failure is told under.
  ReplyQueue(const FlowLimits& limits, std::string owner, std::uint64_t share_bytes)
      : limits_(limits), owner_(std::move(owner)), backlog_(std::make_shared<ReplyBacklog>(share_bytes)) {}

  // The payload goes straight into `sink`, if that is of its size.
  void add(Reply&& reply, Payload&& payload, Payload&& sink);
  void forget(RequestId id);

  // Sends `why` in place of what is left of the replies that `is_doomed` picks.
  void break_off(const std::function<bool(const Payload&)>& is_doomed, const Error& why);

  // Empty if nothing can go now. Ask again when one of the futures that it adds to `awaited` is complete.
  std::optional<Packet> next(BufferPool& pool, Ring* ring, std::vector<Future<>>& awaited);

  // Brings replies from GPUs to pinned memory, as far as there is room; next() does that too.
  void stage(std::vector<Future<>>& awaited);

  std::size_t size() const { return small_.size() + large_.size(); }
  const std::shared_ptr<ReplyBacklog>& backlog() const { return backlog_; }

 private:
  struct Outgoing {
    Reply reply;
    Payload payload;
    Payload sink;
    std::shared_ptr<void> counted;  // while it waits behind another
    std::uint64_t sent_bytes = 0;
    bool staged = false;
  };
  struct Lane {
    std::size_t size() const { return aside.size() + queue.size(); }

    std::list<Outgoing> aside;
    RecycledDeque<Outgoing> queue;
  };

  void fill(Packet& packet, const Outgoing& outgoing, BufferPool& pool, Ring* ring) const;
  void stage(Lane& lane, std::vector<Future<>>& awaited) const;
  bool is_readable(Outgoing& outgoing, std::vector<Future<>>& awaited) const;
  void fail(Outgoing& outgoing, const Error& fault) const;

  FlowLimits limits_;
  std::string owner_;
  std::shared_ptr<ReplyBacklog> backlog_;
  Lane small_;
  Lane large_;
};

}  // namespace tensorhold
