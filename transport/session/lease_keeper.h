// How a client gets its lease with one owner, keeps it alive, and gives it back.
#pragma once

#include <optional>

#include "transport/session/pending.h"
#include "transport/session/reliable_stream.h"
#include "transport/session/request_queue.h"
#include "transport/session/retry_timer.h"

namespace tensorhold {

// Sends hellos, probes, acknowledgements and byes, and owns the lease's stream. Probes both renew the lease
// and find lost packets, which it then has resent. It asks for a lease only while there is use for one.
class LeaseKeeper {
 public:
  LeaseKeeper(Hello hello, const RequestQueue& requests) : hello_(std::move(hello)), requests_(requests) {}

  const Hello& hello() const { return hello_; }
  Incarnation incarnation() const { return incarnation_; }
  bool closed() const { return closed_; }

  bool has_lease() const { return stream_.has_value(); }
  bool holds(LeaseId lease) const { return stream_ && stream_->lease() == lease; }
  LeaseId lease() const { return stream_ ? stream_->lease() : 0; }
  ReliableStream& stream() { return *stream_; }  // only under a lease

  // Whether the owner has not renewed the lease for most of its time, so that it may have ended.
  bool overdue(Time now) const { return now >= known_alive_ + hello_.ttl - renewal_period(); }
  Duration silence(Time now) const { return timer_.silence(now); }

  // --- What the client does ---

  // Without a lease: says hello, unless that is under way or needless.
  void ask_for_lease(Time now, SessionEffects& out);

  // Under a lease: starts the retries if the owner owes an answer. `more_to_send` tells of packets that wait
  // for room in the window and belong to no request.
  void expect_answers(bool more_to_send, Time now);

  void on_submitted(Time now, SessionEffects& out);
  void acknowledge(SessionEffects& out);
  void close(Time now, SessionEffects& out);

  // Lets go of the lease without a word. The next is with `owner`.
  void turn_to(std::string owner);

  // --- What the owner says ---

  void on_heard() { timer_.on_heard(); }

  // Whether `welcome` answers the hello that is under way. If so, call on_granted() or on_turned_away().
  bool awaits(const Welcome& welcome) const;
  void on_granted(const Welcome& welcome, const FlowLimits& limits, Time now, SessionEffects& out);
  void on_turned_away();

  // The rest are for messages under the lease that it holds. on_data() says whether the packet is the next.
  bool on_data(const Data& data, Time now);
  void on_ack(const Ack& ack, Time now);
  void on_status(const Status& status, Time now, SessionEffects& out);
  void on_refused(const Refused& refused);
  void on_reply(Duration waited) { timer_.on_reply(waited); }

  // --- Time ---

  // Repeats what the owner has not answered, if that is due. `more_to_send` is as above.
  void retry(bool more_to_send, Time now, SessionEffects& out);

  // True if a renewal was due.
  bool renew(Time now, SessionEffects& out);
  bool take_redial(Time now) { return timer_.take_redial(now); }
  Time next_tick() const { return std::min(timer_.due(), next_renewal()); }

 private:
  Duration renewal_period() const { return hello_.ttl / 4; }
  Time next_renewal() const { return stream_ && !closed_ ? last_probe_ + renewal_period() : kNever; }
  bool wants_answer(bool more_to_send, Time now) const;
  void ask(Time now, SessionEffects& out);
  void probe(bool resend, Time now, SessionEffects& out);

  Hello hello_;
  const RequestQueue& requests_;
  RetryTimer timer_;

  std::optional<Time> greeting_since_;
  std::optional<ReliableStream> stream_;
  Incarnation incarnation_ = 0;
  bool closed_ = false;
  bool following_ = false;  // the owner has gone, and its rounds will wait for this client to come back

  Time known_alive_;  // the owner renewed the lease at this time or later
  Time last_probe_;
  Time last_recovery_;
};

}  // namespace tensorhold
