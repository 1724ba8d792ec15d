// A client's dealings with one owner, or with a replicated partition: its lease there, and its requests from
// queue to reply.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/payload/region_exporter.h"
#include "transport/session/downloader.h"
#include "transport/session/lease_keeper.h"
#include "transport/session/pending.h"
#include "transport/session/read_order.h"
#include "transport/session/request_queue.h"
#include "transport/session/rollback_news.h"
#include "transport/session/uploader.h"

namespace tensorhold {

// Events and time in, effects out: no socket, lock, thread or clock. The session hands each event to the
// parts below, and alone decides how a request ends. Once a request is among the finished ones, the session
// never touches its payload or its sink again.
//
//   RequestQueue   the unfinished requests, and their deadlines
//   LeaseKeeper    getting, renewing and ending the lease; finding lost packets
//   ReadOrder      which writes wait for which reads
//   Uploader       sending requests under one lease
//   Downloader     receiving replies under one lease
//   LeaseLoss      which requests go again when a lease has ended
//   RollbackWatch  telling the program that the owner went back to a checkpoint
//
// Note [Following a head]
// In a replicated cluster a client has a session for each partition, with a lease from its head. A new head
// is to that session what a restart is to any other: the requests go again, in order, and Note [Sessions]
// keeps each from running twice. Only the next welcome tells whether the head is new. If it is not, the lease
// has expired there, and a write may still be at work, so that one fails instead.
class Session {
 public:
  using Effects = SessionEffects;

  // `hello.member` names the owner, which is dialled at `address`.
  // A rollback fails requests until a caller has seen it if `raises_rollbacks`, and else is an effect.
  Session(Hello hello, std::string address, const FlowLimits& limits, BufferPool& pool,
          bool raises_rollbacks = true, RegionExporter::Reach reach = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Ids must rise. on_enqueued() sends what can go.
  void enqueue(std::unique_ptr<Pending> pending);
  void on_enqueued(Time now, Effects& out);

  // Lets the owner drop what it keeps for a held reply.
  void forget(LeaseId lease, RequestId id, Time now, Effects& out);

  // Gives up the requests that `unwanted` picks.
  void abandon(const RequestQueue::Filter& unwanted, Time now, Effects& out);

  // Asks the owner to give those up. Its replies still come.
  void call_off(const RequestQueue::Filter& doomed, Time now, Effects& out);

  // Gives up every request, and ends the lease.
  void close(Time now, Effects& out);

  // The owner has another address, or the partition another head. See Note [Following a head].
  void turn_to(const Member& owner, Time now, Effects& out);

  // While the cluster has given the owner up, requests do not wait long for it.
  void set_down(bool is_down) { is_down_ = is_down; }

  // Requests fail once the owner has been silent for this long.
  void give_up_after(Duration silence) { patience_ = silence; }

  void resume(Time now, Effects& out) { advance(now, out); }
  void on_message(const Message& message, Time now, Effects& out);
  void on_copied(const ChunkCopy& copy, Time now, Effects& out);
  void on_denied(const Error& denial, Effects& out);  // the owner does not take this client's key
  void on_tick(Time now, Effects& out);
  Time next_tick() const { return std::min(keeper_.next_tick(), requests_.next_deadline()); }

  // The part of on_tick() that keeps the lease alive. It finishes no request.
  void renew(Time now, Effects& out);

  // A rollback that has failed a request, and that nobody has seen. It then counts as seen.
  std::optional<Error> take_unseen_rollback() { return rollbacks_.take_unseen(); }

  bool has_lease() const { return keeper_.has_lease(); }
  LeaseId lease() const { return keeper_.lease(); }
  HistoryId history() const { return rollbacks_.history(); }
  Duration silence(Time now) const { return keeper_.silence(now); }
  const std::string& owner_name() const { return keeper_.hello().member; }
  bool overdue(Time now) const { return keeper_.overdue(now); }
  bool shares_memory() const { return exporter_ && exporter_->has_ring(); }
  bool full() const { return requests_.full(); }
  std::size_t pending_count() const { return requests_.size(); }

 private:
  void on_welcome(const Welcome& welcome, Time now, Effects& out);
  void on_packet(const Packet& packet, Time now, Effects& out);
  void on_reply(const Reply& reply, const Packet& packet, Time now, Effects& out);
  void on_chunk(const Chunk& chunk, const Packet& packet, Effects& out);
  void on_refused(const Refused& refused, Time now, Effects& out);
  void rewind_all(const Refused& refused, Time now, Effects& out);
  void end_transfers();
  bool follows_head() const { return keeper_.hello().partition.has_value(); }

  void carry_on(Time now, Effects& out);
  void advance(Time now, Effects& out);
  bool send_next(Time now, Effects& out);

  void deliver(Pending& pending, Effects& out);
  void give_up(Pending& pending, const Error& cause, Effects& out);
  void give_up_all(const Error& cause, Effects& out);
  void set_error(Pending& pending, const Error& cause, Outcome outcome);
  void finish(Pending& pending, Effects& out);
  void hand_back(std::unique_ptr<Pending> pending, Effects& out);
  Error lateness_of(const Pending& pending, Time now) const;
  Error unreachable(Duration silence) const;

  std::string address_;
  const FlowLimits limits_;
  BufferPool& pool_;
  const RegionExporter::Reach reach_;

  bool is_down_ = false;
  Duration patience_ = kForever;
  RequestQueue requests_;
  ReadOrder read_order_;
  std::vector<std::unique_ptr<Pending>> ending_;  // finished, but for a copy; see Note [Copies]
  RollbackWatch rollbacks_;
  LeaseKeeper keeper_;

  // These last as long as the lease.
  std::optional<RegionExporter> exporter_;
  std::optional<Uploader> uploader_;
  std::optional<Downloader> downloader_;
};

}  // namespace tensorhold
