#include "transport/session/lease_keeper.h"

#include <algorithm>
#include <utility>

namespace tensorhold {

// --- What the client does ---

void LeaseKeeper::ask_for_lease(Time now, SessionEffects& out) {
  if (greeting_since_ || !wants_answer(false, now)) return;
  ++hello_.term;
  greeting_since_ = now;
  timer_.start_for_hello(now);
  ask(now, out);
}

void LeaseKeeper::expect_answers(bool more_to_send, Time now) {
  if (timer_.due() == kNever && wants_answer(more_to_send, now)) timer_.restart(now);
}

void LeaseKeeper::on_submitted(Time now, SessionEffects& out) {
  if (!stream_) return;
  if (overdue(now) && now >= last_probe_ + RetryTimer::kShortestWait) probe(false, now, out);
  timer_.hurry(now);
}

void LeaseKeeper::acknowledge(SessionEffects& out) {
  out.sends.emplace_back(Ack{stream_->lease(), stream_->take_ack()});
}

void LeaseKeeper::close(Time now, SessionEffects& out) {
  closed_ = true;
  following_ = false;
  timer_.restart(now);
  if (stream_) ask(now, out);
}

void LeaseKeeper::turn_to(std::string owner) {
  hello_.member = std::move(owner);
  following_ = !closed_ && (following_ || stream_);
  greeting_since_.reset();
  stream_.reset();
  timer_.on_heard();
}

bool LeaseKeeper::wants_answer(bool more_to_send, Time now) const {
  if (!stream_) return !requests_.empty() || following_;
  return closed_ || !requests_.empty() || more_to_send || !stream_->all_acknowledged() || overdue(now);
}

// Sends the question that suits the state: a hello, a probe or a bye.
void LeaseKeeper::ask(Time now, SessionEffects& out) {
  if (stream_ && !closed_) return probe(false, now, out);
  out.sends.push_back(stream_ ? Message(Bye{stream_->lease()}) : Message(hello_));
  timer_.on_asked(now);
}

void LeaseKeeper::probe(bool resend, Time now, SessionEffects& out) {
  // Someone may be waiting for an object whose create was given up unsent, or died with an earlier lease.
  const RequestId settled = requests_.empty() && stream_->all_acknowledged() ? requests_.last_added() : 0;
  out.sends.emplace_back(Probe{stream_->lease(), stream_->take_ack(), stream_->sent(), now, resend, settled});
  last_probe_ = now;
  timer_.on_asked(now);
}

// --- What the owner says ---

bool LeaseKeeper::awaits(const Welcome& welcome) const {
  return welcome.term == hello_.term && !stream_ && greeting_since_;
}

void LeaseKeeper::on_granted(const Welcome& welcome, const FlowLimits& limits, Time now,
                             SessionEffects& out) {
  known_alive_ = last_probe_ = *std::exchange(greeting_since_, std::nullopt);
  following_ = false;
  stream_.emplace(welcome.lease, limits);
  incarnation_ = welcome.incarnation;
  timer_.restart(now);
  if (closed_ || overdue(now)) ask(now, out);
}

void LeaseKeeper::on_turned_away() {
  greeting_since_.reset();
  following_ = false;
  stream_.reset();
}

bool LeaseKeeper::on_data(const Data& data, Time now) {
  const bool acknowledged = stream_->on_ack(data.ack);
  const bool is_next = stream_->receive(data) == ReliableStream::Verdict::kNext;
  if (acknowledged || is_next) timer_.restart(now);
  return is_next;
}

void LeaseKeeper::on_ack(const Ack& ack, Time now) {
  if (stream_->on_ack(ack.ack)) timer_.restart(now);
}

void LeaseKeeper::on_status(const Status& status, Time now, SessionEffects& out) {
  if (status.token <= now) known_alive_ = std::max(known_alive_, status.token);
  stream_->on_ack(status.ack);
  // A probe that went before the last recovery knows nothing of what the recovery resent.
  if (closed_ || status.token <= last_recovery_) return;
  const bool lost_requests = status.ack < status.probed;
  const bool lost_replies = status.sent > stream_->received();
  if (lost_requests) {
    for (Data& data : stream_->resend(now)) out.sends.emplace_back(std::move(data));
  }
  if (lost_replies) probe(true, now, out);
  if (lost_requests || lost_replies) {
    last_recovery_ = now;
    timer_.on_loss(now);
  }
}

void LeaseKeeper::on_refused(const Refused& refused) {
  const bool has_owner_gone = refused.farewell || hello_.partition || refused.incarnation != incarnation_;
  following_ = !closed_ && has_owner_gone;
  if (!hello_.partition) incarnation_ = refused.incarnation;
  stream_.reset();
}

// --- Time ---

void LeaseKeeper::retry(bool more_to_send, Time now, SessionEffects& out) {
  if (now < timer_.due()) return;
  if (wants_answer(more_to_send, now)) {
    timer_.back_off(now);
    return ask(now, out);
  }
  timer_.stop();
  // No request will carry this acknowledgement, and an owner that is stopping waits for it.
  if (stream_) acknowledge(out);
  greeting_since_.reset();
}

bool LeaseKeeper::renew(Time now, SessionEffects& out) {
  if (now < next_renewal()) return false;
  probe(false, now, out);
  return true;
}

}  // namespace tensorhold
