// A client's dealings with one owner: its lease there, and its requests from queue to reply.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "transport/payload/region_exporter.h"
#include "transport/session/pending.h"
#include "transport/session/reliable_stream.h"
#include "transport/session/rollback_news.h"

namespace tensorhold {

// Events and time in, effects out: no socket, lock, thread or clock. Once a request is among the
// finished ones, the session never touches its payload or its sink again.
class Session {
 public:
  struct Effects {
    std::vector<Message> sends;
    std::vector<std::unique_ptr<Pending>> finished;
    std::optional<Future<>> awaited;  // call resume() when it is complete
    bool paused = false;              // send at once, and then call resume(); see Note [Ring]
    bool redial = false;              // the connection has been silent for long
    std::optional<Error> rollback;    // to warn of
  };

  // `hello.member` names the owner, which is dialled at `address`.
  // A rollback fails requests until a caller has seen it if `raises_rollbacks`, and else is an effect.
  Session(Hello hello, std::string address, const FlowLimits& limits, BufferPool& pool,
          bool raises_rollbacks = true, RegionExporter::Reach reach = nullptr);

  // Ids must rise.
  void submit(std::unique_ptr<Pending> pending, Time now, Effects& out);

  // Lets the owner drop what it keeps for a held reply.
  void forget(LeaseId lease, RequestId id, Time now, Effects& out);

  // Gives up the requests that `unwanted` picks.
  void abandon(const std::function<bool(const Pending&)>& unwanted, Time now, Effects& out);

  // Gives up every request, and ends the lease.
  void close(Time now, Effects& out);

  void resume(Time now, Effects& out) { advance(now, out); }
  void on_message(const Message& message, Time now, Effects& out);
  void on_denied(const Error& denial, Effects& out);  // the owner does not take this client's key
  void on_tick(Time now, Effects& out);
  Time next_tick() const;

  // The part of on_tick() that keeps the lease alive. It finishes no request.
  void renew(Time now, Effects& out);

  // A rollback that has failed a request, and that nobody has seen. It then counts as seen.
  std::optional<Error> take_unseen_rollback() { return rollback_ ? rollback_->take_unseen() : std::nullopt; }

  bool has_lease() const { return stream_.has_value(); }
  LeaseId lease() const { return stream_ ? stream_->lease() : 0; }
  HistoryId history() const { return history_; }
  bool overdue(Time now) const;
  bool full() const {
    return pending_.size() >= kMaxPendingRequests || copied_bytes_ >= kMaxCopiedBytes ||
           staged_bytes_ >= kMaxStagedBytes;
  }
  std::size_t pending_count() const { return pending_.size(); }

 private:
  struct Download {
    RequestId id = 0;
    Arrival arrival;
    bool into_sink = false;
  };

  void on_welcome(const Welcome& welcome, Time now, Effects& out);
  void on_data(const Data& data, Time now, Effects& out);
  void on_reply(const Reply& reply, const Packet& packet, Time now, Effects& out);
  void on_status(const Status& status, Time now, Effects& out);
  void on_refused(const Refused& refused, Time now, Effects& out);
  void note_history(const History& history, Effects& out);
  std::optional<Error> news_for(const Pending& pending);
  bool runs_despite_news(const Pending& pending) const;
  bool append(Download& download, const Packet& packet, Effects& out);
  void end_lease();

  void advance(Time now, Effects& out);
  bool send_next(Time now, Effects& out);
  bool may_send(Pending& pending, Time now, Effects& out);
  Packet next_chunk(Pending& pending);
  void knock(Time now, Effects& out);
  void probe(bool resend, Time now, Effects& out);
  void expect_answer(Time now);
  void restart_retries(Time now);
  Duration first_retry() const;

  void finish(RequestId id, Effects& out);
  void fail(Pending& pending, const Error& cause, Outcome outcome);
  void give_up(RequestId id, const Error& cause, Effects& out);
  void give_up_if(const std::function<bool(const Pending&)>& doomed, const Error& cause, Effects& out);
  Error lateness_of(const Pending& pending, Time now) const;

  bool busy(Time now) const;

  Hello hello_;
  std::string address_;
  FlowLimits limits_;
  BufferPool& pool_;

  absl::btree_map<RequestId, std::unique_ptr<Pending>> pending_;
  absl::btree_set<std::pair<Time, RequestId>> deadlines_;
  RequestId last_submitted_ = 0;
  RequestId last_started_ = 0;
  std::size_t copied_bytes_ = 0;
  std::size_t staged_bytes_ = 0;
  std::uint64_t unapplied_bytes_ = 0;  // of writes to parameters that are sent and not answered
  std::deque<RequestId> forgets_;
  std::optional<Download> download_;

  std::optional<ReliableStream> stream_;
  RegionExporter::Reach reach_;
  std::optional<RegionExporter> exporter_;
  Incarnation incarnation_ = 0;
  std::uint64_t max_payload_bytes_ = 0;
  std::optional<Time> greeting_since_;
  bool closed_ = false;
  bool following_ = false;  // the owner said goodbye, and its rounds will wait for this client to come back
  std::uint64_t max_unapplied_bytes_ = 0;

  bool raises_rollbacks_;
  HistoryId history_ = 0;
  bool used_named_objects_ = false;
  std::optional<RollbackNews> rollback_;

  Time known_alive_;  // the owner renewed the lease at this time or later
  Time last_probe_;
  Time last_recovery_;
  Time retry_at_ = kNever;
  Duration backoff_{};
  Duration usual_wait_{};  // for a reply, lately
  Time silent_since_ = kNever;
  Duration redial_after_{};
};

}  // namespace tensorhold
