#include "transport/session/session.h"

#include <algorithm>
#include <array>

#include "core/async/executor.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "transport/session/retry_policy.h"

namespace tensorhold {
namespace {

using std::chrono::milliseconds;

// A hello is dropped until the connection stands, which on one host takes well under a millisecond.
constexpr Duration kFirstHelloRetry = milliseconds(1);
constexpr Duration kFirstRetry = milliseconds(20);
constexpr Duration kLongestRetry = milliseconds(250);
constexpr Duration kFirstRedial = milliseconds(3000);
constexpr Duration kLongestRedial = milliseconds(30'000);
constexpr int kRenewalsPerTtl = 4;

std::uint64_t unapplied_bytes_of(const Pending& pending) {
  return pending.paced ? pending.request().payload_bytes : 0;
}

// False if they have not come yet. Throws if they never will.
bool take_late_contents(Pending& pending, Session::Effects& out) {
  const Future<LateContents> late = pending.late_contents.value();
  if (!late.done()) {
    if (!std::exchange(pending.awaits_contents, true)) out.awaited = completion_of(late);
    return false;
  }
  late.get();
  LateContents& contents = *state_of(late)->value;
  pending.request().body = std::move(contents.body);
  pending.request().payload_bytes = contents.payload.bytes();
  pending.payload = std::move(contents.payload);
  pending.sink = std::move(contents.sink);
  pending.late_contents.reset();
  return true;
}

}  // namespace

Session::Session(Hello hello, std::string address, const FlowLimits& limits, BufferPool& pool,
                 bool raises_rollbacks, RegionExporter::Reach reach)
    : hello_(std::move(hello)),
      address_(std::move(address)),
      limits_(limits),
      pool_(pool),
      reach_(std::move(reach)),
      raises_rollbacks_(raises_rollbacks) {}

// --- Events ---

void Session::submit(std::unique_ptr<Pending> pending, Time now, Effects& out) {
  const RequestId id = last_submitted_ = pending->request().id;
  copied_bytes_ += pending->copied_bytes;
  staged_bytes_ += pending->staged_bytes;
  if (pending->deadline != kNever) deadlines_.emplace(pending->deadline, id);
  pending_.emplace_hint(pending_.end(), id, std::move(pending));
  if (stream_) {
    if (overdue(now) && now >= last_probe_ + kFirstRetry) probe(false, now, out);
    if (retry_at_ > now + first_retry()) restart_retries(now);
  }
  advance(now, out);
}

void Session::forget(LeaseId lease, RequestId id, Time now, Effects& out) {
  if (!stream_ || stream_->lease() != lease) return;
  forgets_.push_back(id);
  advance(now, out);
}

void Session::abandon(const std::function<bool(const Pending&)>& unwanted, Time now, Effects& out) {
  give_up_if(unwanted, already_closed("the caller was interrupted"), out);
  advance(now, out);
}

void Session::close(Time now, Effects& out) {
  closed_ = true;
  following_ = false;
  give_up_if([](const Pending&) { return true; }, already_closed("the client was closed"), out);
  restart_retries(now);
  if (stream_) knock(now, out);
}

void Session::on_message(const Message& message, Time now, Effects& out) {
  silent_since_ = kNever;
  const auto ours = [this](LeaseId lease) { return stream_ && stream_->lease() == lease; };
  std::visit(Overloaded{
                 [&](const Welcome& welcome) { on_welcome(welcome, now, out); },
                 [&](const Data& data) {
                   if (ours(data.lease)) on_data(data, now, out);
                 },
                 [&](const Ack& ack) {
                   if (ours(ack.lease) && stream_->on_ack(ack.ack)) restart_retries(now);
                 },
                 [&](const Status& status) {
                   if (ours(status.lease)) on_status(status, now, out);
                 },
                 [&](const Refused& refused) {
                   if (ours(refused.lease)) on_refused(refused, now, out);
                 },
                 [](const auto&) {},
             },
             message);
  advance(now, out);
  if (!stream_ || !stream_->owes_ack()) return;
  out.sends.emplace_back(Ack{stream_->lease(), stream_->take_ack()});
  out.paused |= download_.has_value();
}

void Session::on_tick(Time now, Effects& out) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const RequestId id = deadlines_.begin()->second;
    give_up(id, lateness_of(*pending_.at(id), now), out);
  }
  if (now >= retry_at_) {
    retry_at_ = kNever;
    if (busy(now)) {
      backoff_ = std::min(backoff_ * 2, kLongestRetry);
      retry_at_ = now + backoff_;
      knock(now, out);
    } else if (stream_) {
      // No request will carry it, and an owner that is stopping waits for it.
      out.sends.emplace_back(Ack{stream_->lease(), stream_->take_ack()});
    } else {
      greeting_since_.reset();
    }
  }
  renew(now, out);
  if (silent_since_ != kNever && now >= silent_since_ + redial_after_) {
    out.redial = true;
    redial_after_ += std::min(redial_after_, kLongestRedial);
  }
  advance(now, out);
}

void Session::renew(Time now, Effects& out) {
  if (stream_ && !closed_ && now >= last_probe_ + hello_.ttl / kRenewalsPerTtl) {
    if (exporter_) exporter_->sweep();
    probe(false, now, out);
  }
}

Time Session::next_tick() const {
  Time next = retry_at_;
  if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first);
  if (stream_ && !closed_) next = std::min(next, last_probe_ + hello_.ttl / kRenewalsPerTtl);
  return next;
}

// --- What the owner says ---

void Session::on_welcome(const Welcome& welcome, Time now, Effects& out) {
  if (welcome.term != hello_.term || stream_ || !greeting_since_) return;
  const Time asked = *std::exchange(greeting_since_, std::nullopt);
  following_ = false;
  if (welcome.lease == 0) {
    const Error refusal = welcome.refusal.value_or(conflict("the owner granted no lease"));
    return give_up_if([](const Pending&) { return true; }, refusal, out);
  }
  FlowLimits limits = limits_;
  limits.window_bytes = std::max<std::size_t>(welcome.window_bytes, 1);
  limits.window_packets = std::max<std::size_t>(welcome.window_packets, 1);
  stream_.emplace(welcome.lease, limits);
  if (reach_ && welcome.rendezvous != 0) exporter_.emplace(reach_, welcome.rendezvous, limits);
  incarnation_ = welcome.incarnation;
  max_payload_bytes_ = welcome.max_payload_bytes;
  max_unapplied_bytes_ = limits_.unapplied_bytes;
  if (welcome.share_bytes != 0)
    max_unapplied_bytes_ = std::min(max_unapplied_bytes_, welcome.share_bytes / 2);
  note_history(welcome.history, out);
  known_alive_ = last_probe_ = asked;
  restart_retries(now);
  if (closed_ || overdue(now)) knock(now, out);
}

void Session::on_data(const Data& data, Time now, Effects& out) {
  const bool acknowledged = stream_->on_ack(data.ack);
  const bool taken = stream_->receive(data) == ReliableStream::Verdict::kNext;
  if (acknowledged || taken) restart_retries(now);
  if (!taken) return;

  const Packet& packet = *data.packet;
  if (const auto* reply = std::get_if<Reply>(&packet.body)) {
    on_reply(*reply, packet, now, out);
  } else if (const auto* notice = std::get_if<Sharing>(&packet.body)) {
    if (exporter_) exporter_->on_notice(*notice);
  } else if (const auto* chunk = std::get_if<Chunk>(&packet.body);
             chunk && download_ && download_->id == chunk->id) {
    if (append(*download_, packet, out)) download_.reset();
  }
}

void Session::on_reply(const Reply& reply, const Packet& packet, Time now, Effects& out) {
  const auto found = pending_.find(reply.id);
  if (found == pending_.end() || found->second->number == 0) return;
  Pending& pending = *found->second;
  if (pending.reply.id != 0) {
    if (reply.failure) give_up(reply.id, *reply.failure, out);
    return;
  }
  pending.reply = reply;
  if (reply.failure && pending.has_written) {
    pending.reply.failure = reply.failure->at(reply.failure->owner(), Outcome::kRan);
  }
  pending.answered = now;
  usual_wait_ += (std::min(now - pending.started, kFirstRetry) - usual_wait_) / 8;
  if (exporter_) exporter_->on_reply(reply, now);
  try {
    const bool fits = pending.sink && pending.sink->bytes() == reply.payload_bytes;
    pending.missed_sink = pending.sink && !fits;
    const Device device = reply.movable ? pending.device : Device();
    Download download{reply.id,
                      fits ? Arrival(std::move(*pending.sink)) : Arrival(reply.payload_bytes, pool_, device),
                      fits};
    pending.sink.reset();
    if (!append(download, packet, out)) download_ = std::move(download);
  } catch (const Error& no_memory) {
    give_up(reply.id, no_memory, out);
  }
}

// True if the download is over, well or badly.
bool Session::append(Download& download, const Packet& packet, Effects& out) {
  try {
    const std::optional<Place>& place = packet.place;
    if (!place || !exporter_) {
      download.arrival.append(packet.data.bytes);
    } else if (place->region == Place::kSink && download.into_sink) {
      download.arrival.skip(place->bytes);
    } else {
      download.arrival.append(exporter_->chunk_at(*place));
    }
  } catch (const Error& cause) {
    give_up(download.id, cause, out);
    return true;
  }
  if (!download.arrival.whole()) return false;
  Pending& pending = *pending_.at(download.id);
  pending.data = download.arrival.buffer();
  pending.lease = stream_->lease();
  pending.incarnation = incarnation_;
  pending.history = history_;
  // A large reply in frames pins its source, which a push would then have to copy.
  if (pending.reply.payload_bytes >= Payload::kMinSharedBytes &&
      !(packet.place && pending.reply.payload_bytes <= limits_.chunk_bytes)) {
    out.sends.emplace_back(Ack{stream_->lease(), stream_->take_ack()});
  }
  if (runs_despite_news(pending) && !pending.reply.failure) {
    if (const std::optional<Error> news = news_for(pending)) fail(pending, *news, Outcome::kRan);
  }
  finish(download.id, out);
  return true;
}

void Session::on_status(const Status& status, Time now, Effects& out) {
  if (status.token <= now) known_alive_ = std::max(known_alive_, status.token);
  stream_->on_ack(status.ack);
  // A probe that went before the last recovery knows nothing of what that resent.
  if (closed_ || status.token <= last_recovery_) return;
  const bool lost_requests = status.ack < status.probed;
  const bool lost_replies = status.sent > stream_->received();
  if (lost_requests) {
    for (Data& data : stream_->resend(now)) out.sends.emplace_back(std::move(data));
  }
  if (lost_replies) probe(true, now, out);
  if (lost_requests || lost_replies) {
    last_recovery_ = now;
    usual_wait_ = {};  // the link was slow for its losses, and may have more
    restart_retries(now);
  }
}

void Session::on_refused(const Refused& refused, Time now, Effects& out) {
  const bool restarted = refused.farewell || refused.incarnation != incarnation_;
  const Error cause = restarted ? owner_lost("the owner {}", refused.farewell ? "stopped" : "restarted")
                                : expired("this client's lease ended: it was revoked, or not renewed for {}",
                                          human_duration(hello_.ttl));
  if (refused.farewell) {
    for (const auto& [id, body] : refused.farewell->answered) on_reply({id, body}, {}, now, out);
  }
  note_history(refused.history, out);
  if (download_ && download_->into_sink) pending_.at(download_->id)->sink = download_->arrival.take_sink();
  download_.reset();

  // What has never been sent stays too, and goes under the next lease.
  std::vector<RequestId> lost;
  for (auto& [id, pending] : pending_) {
    if (pending->number == 0) continue;
    if (const RetryPolicy retrial = retrial_of(*pending, refused, restarted, now);
        retrial != RetryPolicy::kNone) {
      unapplied_bytes_ -= unapplied_bytes_of(*pending);
      rewind(*pending, retrial);
    } else {
      lost.push_back(id);
    }
  }
  for (const RequestId id : lost) give_up(id, news_for(*pending_.at(id)).value_or(cause), out);
  last_started_ = 0;
  incarnation_ = refused.incarnation;
  following_ = refused.farewell.has_value();
  end_lease();
}

void Session::on_denied(const Error& denial, Effects& out) {
  following_ = false;
  greeting_since_.reset();
  give_up_if([](const Pending&) { return true; }, denial, out);
  // Only a new connection is turned away, and the key that opened the lease will not get another.
  end_lease();
}

void Session::end_lease() {
  stream_.reset();
  exporter_.reset();
  forgets_.clear();
}

void Session::note_history(const History& history, Effects& out) {
  const HistoryId before = std::exchange(history_, history.id);
  if (before == history.id || before == 0 || !used_named_objects_) return;
  const std::string news = fmt::format("restarted, and went back to {}; what it applied since is lost",
                                       history.start.empty() ? "an earlier state" : printable(history.start));
  if (raises_rollbacks_) {
    rollback_.emplace(rolled_back("the owner {}. The next call goes ahead", news));
  } else {
    out.rollback = rolled_back("{} {}", hello_.member, news).at(hello_.member, Outcome::kNotRun);
  }
}

std::optional<Error> Session::news_for(const Pending& pending) {
  if (!rollback_ || !rollback_->due(pending.awaited) || pending.handling.rollback != Rollback::kBringsNews)
    return std::nullopt;
  return rollback_->tell(pending.awaited);
}

// A program that never looks at its pushes must not lose them all. So once the news has gone unseen, an
// asynchronous write runs first, and brings the news when it has run.
bool Session::runs_despite_news(const Pending& pending) const {
  return rollback_ && rollback_->told() && !pending.awaited && pending.handling.is_write();
}

// --- What the client says ---

void Session::advance(Time now, Effects& out) {
  if (closed_) return;
  if (!stream_) {
    if (!busy(now) || greeting_since_) return;
    ++hello_.term;
    greeting_since_ = now;
    backoff_ = kFirstHelloRetry;
    retry_at_ = now + backoff_;
    return knock(now, out);
  }
  // Under a lease that may have ended, a request would fail with its outcome unknown. Held back, it
  // can still go under a new one.
  while (!out.paused && !overdue(now) && stream_->has_room() && send_next(now, out)) {
  }
  if (retry_at_ == kNever && busy(now)) restart_retries(now);
}

bool Session::send_next(Time now, Effects& out) {
  const auto send = [&](Packet packet) {
    out.sends.emplace_back(stream_->send(std::make_shared<const Packet>(std::move(packet))));
    return true;
  };
  if (exporter_ && exporter_->has_notice()) return send({exporter_->take_notice(), {}});
  if (!forgets_.empty()) {
    const RequestId id = forgets_.front();
    forgets_.pop_front();
    return send({Forget{id}, {}});
  }

  auto next = pending_.lower_bound(last_started_);
  const auto sent_whole = [](const Pending& p) { return p.number != 0 && p.sent_bytes == p.payload.bytes(); };
  if (next != pending_.end() && sent_whole(*next->second)) ++next;
  if (next == pending_.end()) return false;
  const RequestId id = next->first;
  Pending& pending = *next->second;

  Packet chunk;
  try {
    if (pending.deadline <= now) throw lateness_of(pending, now);
    if (!may_send(pending, now, out)) return exporter_ && exporter_->has_notice();
    chunk = next_chunk(pending);
  } catch (const Error& cause) {
    give_up(id, cause, out);
    return true;
  }
  out.paused = chunk.place && pending.sent_bytes < pending.payload.bytes();
  if (pending.number != 0) return send(std::move(chunk));

  pending.head->data = std::move(chunk.data);
  pending.head->place = chunk.place;
  unapplied_bytes_ += unapplied_bytes_of(pending);
  out.sends.emplace_back(stream_->send(pending.head, now, pending.deadline));
  pending.number = stream_->sent();
  pending.started = now;
  last_started_ = id;
  return true;
}

Packet Session::next_chunk(Pending& pending) {
  const Payload& payload = pending.payload;
  Packet packet{Chunk{pending.request().id}, {}};
  if (!pending.request().lent.empty()) {
    pending.sent_bytes = payload.bytes();
    return packet;
  }
  const std::size_t size = std::min<std::uint64_t>(limits_.chunk_bytes, payload.bytes() - pending.sent_bytes);
  if (exporter_) packet.place = exporter_->place_chunk(payload, pending.sent_bytes, size);
  if (!packet.place) packet.data = payload.read(pending.sent_bytes, size, pool_);
  pending.sent_bytes += size;
  return packet;
}

// Throws if the request can never go.
bool Session::may_send(Pending& pending, Time now, Effects& out) {
  if (pending.late_contents && !take_late_contents(pending, out)) return false;
  if (pending.payload.bytes() > max_payload_bytes_) {
    throw resource_exhausted("it carries {}, and the owner takes at most {}",
                             human_bytes(pending.payload.bytes()), human_bytes(max_payload_bytes_));
  }
  if (pending.number == 0) {
    if (pending.handling.rollback == Rollback::kClearsNews) rollback_.reset();
    if (const std::optional<Error> news = runs_despite_news(pending) ? std::nullopt : news_for(pending))
      throw *news;
    used_named_objects_ |= pending.handling.uses_state();
    if (unapplied_bytes_of(pending) > 0 && unapplied_bytes_ >= max_unapplied_bytes_) return false;
    const Payload* const sink = pending.sink ? &*pending.sink : nullptr;
    if (exporter_ && !exporter_->prepare(pending.request(), pending.handling.lending, pending.payload, sink,
                                         pending.exposed, now))
      return false;
  }
  return pending.payload.is_readable(pending.sent_bytes, limits_.chunk_bytes, out.awaited);
}

// Says whatever the owner has yet to answer.
void Session::knock(Time now, Effects& out) {
  if (stream_ && !closed_) return probe(false, now, out);
  out.sends.push_back(stream_ ? Message(Bye{stream_->lease()}) : Message(hello_));
  expect_answer(now);
}

void Session::probe(bool resend, Time now, Effects& out) {
  // Someone may be waiting for an object whose create was given up unsent, or died with an earlier lease.
  const RequestId settled = pending_.empty() && stream_->all_acknowledged() ? last_submitted_ : 0;
  out.sends.emplace_back(Probe{stream_->lease(), stream_->take_ack(), stream_->sent(), now, resend, settled});
  last_probe_ = now;
  expect_answer(now);
}

void Session::expect_answer(Time now) {
  if (silent_since_ != kNever) return;
  silent_since_ = now;
  redial_after_ = kFirstRedial;
}

// Or a crowded owner's clients would add a probe, and a wake-up of their own, to nearly every request.
Duration Session::first_retry() const { return std::clamp(8 * usual_wait_, kFirstRetry, 4 * kFirstRetry); }

void Session::restart_retries(Time now) {
  backoff_ = first_retry();
  retry_at_ = now + backoff_;
}

// --- Endings ---

void Session::finish(RequestId id, Effects& out) {
  std::unique_ptr<Pending> pending = std::move(pending_.extract(id).mapped());
  deadlines_.erase({pending->deadline, id});
  copied_bytes_ -= pending->copied_bytes;
  staged_bytes_ -= pending->staged_bytes;
  if (pending->number != 0) unapplied_bytes_ -= unapplied_bytes_of(*pending);
  pending->payload = {};
  pending->sink.reset();
  pending->exposed.clear();
  out.finished.push_back(std::move(pending));
}

void Session::give_up(RequestId id, const Error& cause, Effects& out) {
  Pending& pending = *pending_.at(id);
  Outcome outcome = Outcome::kNotRun;
  if (pending.number != 0) {
    if (pending.sent_bytes == pending.payload.bytes()) outcome = Outcome::kUnknown;
    if (pending.reply.id == id) outcome = Outcome::kRan;
    stream_->cancel(pending.number);
    forgets_.push_back(id);
  }
  if (outcome != Outcome::kNotRun) {
    for (const auto& array : pending.exposed) array->retire();
  }
  if (pending.has_written) outcome = Outcome::kRan;
  if (download_ && download_->id == id) download_.reset();
  fail(pending, cause, outcome);
  finish(id, out);
}

void Session::fail(Pending& pending, const Error& cause, Outcome outcome) {
  constexpr std::array kVerdicts = {"It did not run", "It ran", "It may or may not have run"};
  const std::string message =
      fmt::format("{} on {} ({}): {}. {}.", pending.handling.describe(), hello_.member, address_,
                  cause.what(), kVerdicts.at(static_cast<std::size_t>(outcome)));
  const Error failure({.code = cause.code(),
                       .message = message,
                       .owner = hello_.member,
                       .outcome = outcome,
                       .seen = cause.details().seen});
  if (rollback_ && !failure.details().seen.empty()) rollback_->on_failure(failure);
  pending.error = failure;
}

void Session::give_up_if(const std::function<bool(const Pending&)>& doomed, const Error& cause,
                         Effects& out) {
  std::vector<RequestId> ids;
  for (const auto& [id, pending] : pending_) {
    if (doomed(*pending)) ids.push_back(id);
  }
  for (const RequestId id : ids) give_up(id, cause, out);
}

Error Session::lateness_of(const Pending& pending, Time now) const {
  const Duration allowed = until(pending.deadline, pending.submitted);
  const Duration silence = silent_since_ == kNever ? Duration::zero() : now - silent_since_;
  // A live owner answers a probe at once, however long its work takes.
  if (silence > kFirstRetry && silence >= std::min<Duration>(allowed / 2, std::chrono::seconds(1))) {
    return unavailable("the owner has not answered for {}; check that its psd is running and can be reached",
                       human_duration(silence));
  }
  return timed_out("not finished within {}; {}", human_duration(allowed),
                   pending.advice != nullptr ? pending.advice : "give it a longer timeout");
}

bool Session::overdue(Time now) const {
  return now >= known_alive_ + hello_.ttl - hello_.ttl / kRenewalsPerTtl;
}

bool Session::busy(Time now) const {
  if (!stream_) return !pending_.empty() || following_;
  return closed_ || !pending_.empty() || !forgets_.empty() || !stream_->all_acknowledged() || overdue(now);
}

}  // namespace tensorhold
