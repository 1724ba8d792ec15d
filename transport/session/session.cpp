#include "transport/session/session.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "transport/session/lease_loss.h"

namespace tensorhold {
namespace {

constexpr Duration kPatienceWithTheLost = std::chrono::milliseconds(500);

// An owner that has long been silent may be back by now, so a new request waits this long for it.
constexpr Duration kChanceToAnswer = std::chrono::milliseconds(250);

Error called_off() { return already_closed("another part of its call has failed"); }

}  // namespace

Session::Session(Hello hello, std::string address, const FlowLimits& limits, BufferPool& pool,
                 bool raises_rollbacks, RegionExporter::Reach reach)
    : address_(std::move(address)),
      limits_(limits),
      pool_(pool),
      reach_(std::move(reach)),
      rollbacks_(hello.member, raises_rollbacks),
      keeper_(std::move(hello), requests_) {}

// --- What the client does ---

void Session::enqueue(std::unique_ptr<Pending> pending) {
  read_order_.on_enqueued(*pending, requests_);
  requests_.add(std::move(pending));
}

void Session::on_enqueued(Time now, Effects& out) {
  keeper_.on_submitted(now, out);
  advance(now, out);
}

void Session::forget(LeaseId lease, RequestId id, Time now, Effects& out) {
  if (!keeper_.holds(lease)) return;
  uploader_->forget(id);
  advance(now, out);
}

void Session::abandon(const RequestQueue::Filter& unwanted, Time now, Effects& out) {
  const Error cause = already_closed("the caller was interrupted");
  for (Pending* pending : requests_.select(unwanted)) give_up(*pending, cause, out);
  advance(now, out);
}

// One that is not sent yet keeps its place, since it may have news of a rollback to bring.
void Session::call_off(const RequestQueue::Filter& doomed, Time now, Effects& out) {
  for (Pending* pending : requests_.select(doomed)) {
    if (std::exchange(pending->is_called_off, true) || pending->number == 0) continue;
    if (pending->sent_bytes < pending->payload.bytes()) {
      give_up(*pending, called_off(), out);
    } else {
      uploader_->forget(pending->request().id, true);
    }
  }
  advance(now, out);
}

void Session::close(Time now, Effects& out) {
  give_up_all(already_closed("the client was closed"), out);
  keeper_.close(now, out);
}

void Session::turn_to(const Member& owner, Time now, Effects& out) {
  address_ = owner.address;
  if (!follows_head()) return;
  rewind_all({}, now, out);
  keeper_.turn_to(owner.name);
  rollbacks_.rename(owner.name);
  advance(now, out);
}

void Session::on_tick(Time now, Effects& out) {
  if (is_down_ && silence(now) >= kPatienceWithTheLost) {
    for (Pending* pending : requests_.select([](const Pending& each) { return !each.is_patient; }))
      give_up(*pending, owner_lost("the owner is down"), out);
  }
  if (silence(now) >= patience_) {
    const auto has_had_its_chance = [&](const Pending& each) {
      return !each.is_patient && now - each.submitted >= std::min(patience_, kChanceToAnswer);
    };
    for (Pending* pending : requests_.select(has_had_its_chance))
      give_up(*pending, unreachable(silence(now)), out);
  }
  while (Pending* late = requests_.first_late(now)) give_up(*late, lateness_of(*late, now), out);
  keeper_.retry(uploader_ && uploader_->has_forgets(), now, out);
  renew(now, out);
  out.redial |= keeper_.take_redial(now);
  advance(now, out);
}

void Session::renew(Time now, Effects& out) {
  if (keeper_.renew(now, out) && exporter_) exporter_->sweep();
}

// Sends whatever can go now.
void Session::advance(Time now, Effects& out) {
  if (keeper_.closed()) return;
  if (!has_lease()) return keeper_.ask_for_lease(now, out);
  // Under a lease that may have ended, a request would fail with its outcome unknown. Held back, it
  // can still go under a new one.
  while (!out.copy && !overdue(now) && keeper_.stream().has_room() && send_next(now, out)) {
  }
  keeper_.expect_answers(uploader_->has_forgets(), now);
}

// False if nothing more can go now.
bool Session::send_next(Time now, Effects& out) {
  if (uploader_->send_notice(out)) return true;
  Pending* const pending = uploader_->next_in(requests_);
  if (pending == nullptr) return false;
  try {
    if (pending->deadline <= now) throw lateness_of(*pending, now);
    if (pending->number == 0 && read_order_.holds(*pending, now, out)) return false;
    if (!uploader_->has_contents(*pending, out)) return false;
    if (pending->number == 0) {
      rollbacks_.before_sending(*pending, out);
      if (pending->is_called_off) throw called_off();
      pending->request().floor = requests_.floor();
    }
    return uploader_->send_packet(*pending, now, out);
  } catch (const Error& cause) {
    give_up(*pending, cause, out);
    return true;
  }
}

// --- What the owner says ---

void Session::on_message(const Message& message, Time now, Effects& out) {
  keeper_.on_heard();
  if (has_lease()) read_order_.on_heard(now);
  std::visit(Overloaded{
                 [&](const Welcome& welcome) {
                   if (keeper_.awaits(welcome)) on_welcome(welcome, now, out);
                 },
                 [&](const Data& data) {
                   if (keeper_.holds(data.lease) && keeper_.on_data(data, now))
                     on_packet(*data.packet, now, out);
                 },
                 [&](const Ack& ack) {
                   if (keeper_.holds(ack.lease)) keeper_.on_ack(ack, now);
                 },
                 [&](const Status& status) {
                   if (keeper_.holds(status.lease)) keeper_.on_status(status, now, out);
                 },
                 [&](const Refused& refused) {
                   if (keeper_.holds(refused.lease)) on_refused(refused, now, out);
                 },
                 [](const auto&) {},
             },
             message);
  if (!out.copy) carry_on(now, out);
}

void Session::on_copied(const ChunkCopy& copy, Time now, Effects& out) {
  Pending& pending = *copy.pending;
  --pending.copies;
  if (copy.is_upload && uploader_) uploader_->on_copied(pending);
  const bool whole = !copy.is_upload && downloader_ && downloader_->on_copied(pending);
  const auto ended = std::ranges::find(ending_, &pending, &std::unique_ptr<Pending>::get);
  if (ended != ending_.end()) {
    std::unique_ptr<Pending> last = std::move(*ended);
    ending_.erase(ended);
    hand_back(std::move(last), out);
  } else if (copy.failure) {
    give_up(pending, *copy.failure, out);
  } else if (whole) {
    deliver(pending, out);
  }
  carry_on(now, out);
}

void Session::carry_on(Time now, Effects& out) {
  advance(now, out);
  if (has_lease() && keeper_.stream().owes_ack()) keeper_.acknowledge(out);
}

void Session::on_welcome(const Welcome& welcome, Time now, Effects& out) {
  if (welcome.lease == 0)
    return on_denied(welcome.refusal.value_or(conflict("the owner granted no lease")), out);
  FlowLimits limits = limits_;
  limits.window_bytes = std::max<std::size_t>(welcome.window_bytes, 1);
  limits.window_packets = std::max<std::size_t>(welcome.window_packets, 1);
  if (follows_head() && welcome.incarnation == keeper_.incarnation()) {
    for (Pending* pending : requests_.select(&Pending::may_have_written))
      give_up(*pending, lease_expired(keeper_.hello().ttl), out);
  }
  keeper_.on_granted(welcome, limits, now, out);
  read_order_.on_granted(welcome.keeps_state);
  // A head that has been replaced could still write to the caller's arrays.
  RegionExporter* const exporter =
      reach_ && welcome.rendezvous != 0
          ? &exporter_.emplace(reach_, welcome.rendezvous, limits, !follows_head())
          : nullptr;
  uploader_.emplace(welcome, limits, keeper_.stream(), exporter, pool_);
  downloader_.emplace(limits, keeper_.stream(), exporter, pool_);
  rollbacks_.on_history(welcome.history, welcome.incarnation, out);
}

void Session::on_packet(const Packet& packet, Time now, Effects& out) {
  if (const auto* reply = std::get_if<Reply>(&packet.body)) {
    on_reply(*reply, packet, now, out);
  } else if (const auto* chunk = std::get_if<Chunk>(&packet.body)) {
    on_chunk(*chunk, packet, out);
  } else if (const auto* notice = std::get_if<Sharing>(&packet.body); notice != nullptr && exporter_) {
    exporter_->on_notice(*notice);
  }
}

void Session::on_reply(const Reply& reply, const Packet& packet, Time now, Effects& out) {
  Pending* const pending = requests_.find(reply.id);
  if (pending == nullptr || pending->number == 0) return;
  if (pending->reply.id != 0) {
    // With a second reply, the owner breaks off a payload that it cannot finish.
    if (reply.failure) give_up(*pending, *reply.failure, out);
    return;
  }
  keeper_.on_reply(now - pending->started);
  rollbacks_.on_entry(reply.entry);
  try {
    if (!downloader_->on_reply(*pending, reply, packet, now, out)) return;
  } catch (const Error& cause) {
    return give_up(*pending, cause, out);
  }
  deliver(*pending, out);
}

void Session::on_chunk(const Chunk& chunk, const Packet& packet, Effects& out) {
  Pending* const pending = downloader_->under_way();
  if (pending == nullptr || pending->request().id != chunk.id) return;
  try {
    if (!downloader_->on_chunk(*pending, packet, out)) return;
  } catch (const Error& cause) {
    return give_up(*pending, cause, out);
  }
  deliver(*pending, out);
}

void Session::on_refused(const Refused& refused, Time now, Effects& out) {
  if (!follows_head()) rollbacks_.on_history(refused.history, refused.incarnation, out);
  rewind_all(follows_head() ? Refused{.farewell = refused.farewell} : refused, now, out);
  keeper_.on_refused(refused);
}

// Requests that were never sent stay in the queue, and go under the next lease with those that are rewound.
void Session::rewind_all(const Refused& refused, Time now, Effects& out) {
  const LeaseLoss loss(refused, keeper_.incarnation(), keeper_.hello().ttl);
  const Error cause = follows_head() ? owner_lost("its partition has changed hands") : loss.cause();
  for (Pending* sent : requests_.select([](const Pending& pending) { return pending.number != 0; })) {
    ReadOrder::on_rewound(*sent);
    if (!loss.rewind(*sent, now)) give_up(*sent, rollbacks_.news_for(*sent).value_or(cause), out);
  }
  end_transfers();
}

// An owner turns away only a new connection, so a lease may still stand. It ends here, since its key will
// get no connection again.
void Session::on_denied(const Error& denial, Effects& out) {
  give_up_all(denial, out);
  end_transfers();
  keeper_.on_turned_away();
}

void Session::end_transfers() {
  downloader_.reset();
  uploader_.reset();
  exporter_.reset();
}

// --- How requests end ---

// The reply is whole.
void Session::deliver(Pending& pending, Effects& out) {
  pending.lease = lease();
  pending.incarnation = keeper_.incarnation();
  pending.history = history();
  // Until it is acknowledged, a large reply in frames pins its source, which a push would then have to copy.
  const std::uint64_t bytes = pending.reply.payload_bytes;
  if (bytes >= Payload::kMinSharedBytes && !(downloader_->was_placed() && bytes <= limits_.chunk_bytes))
    keeper_.acknowledge(out);
  if (!pending.reply.failure) {
    if (const std::optional<Error> news = rollbacks_.after_success(pending))
      set_error(pending, *news, Outcome::kRan);
  }
  finish(pending, out);
}

void Session::give_up(Pending& pending, const Error& cause, Effects& out) {
  Outcome outcome = Outcome::kNotRun;
  if (pending.number != 0) {
    if (pending.sent_bytes == pending.payload.bytes()) outcome = Outcome::kUnknown;
    if (pending.reply.id == pending.request().id) outcome = Outcome::kRan;
    uploader_->cancel(pending);
    downloader_->cancel(pending);
  }
  if (outcome != Outcome::kNotRun) {
    for (const auto& array : pending.exposed) array->retire();
  }
  if (outcome == Outcome::kNotRun && pending.may_have_written()) outcome = Outcome::kUnknown;
  set_error(pending, cause, pending.has_written ? Outcome::kRan : outcome);
  finish(pending, out);
}

void Session::give_up_all(const Error& cause, Effects& out) {
  while (Pending* pending = requests_.first_from(0)) give_up(*pending, cause, out);
}

void Session::set_error(Pending& pending, const Error& cause, Outcome outcome) {
  constexpr std::array kVerdicts = {"It did not run", "It ran", "It may or may not have run"};
  const std::string& owner = keeper_.hello().member;
  const std::string message =
      fmt::format("{} on {} ({}): {}. {}.", pending.handling.describe(), owner, address_, cause.what(),
                  kVerdicts.at(static_cast<std::size_t>(outcome)));
  pending.error = Error({.code = cause.code(),
                         .message = message,
                         .owner = owner,
                         .outcome = outcome,
                         .seen = cause.details().seen});
  rollbacks_.on_failure(*pending.error);
}

void Session::finish(Pending& pending, Effects& out) {
  if (pending.number != 0) uploader_->on_finished(pending);
  read_order_.on_finished(pending);
  hand_back(requests_.remove(pending.request().id), out);
}

void Session::hand_back(std::unique_ptr<Pending> pending, Effects& out) {
  if (pending->copies > 0) return ending_.push_back(std::move(pending));
  pending->payload = {};
  pending->sink.reset();
  pending->exposed.clear();
  out.finished.push_back(std::move(pending));
}

Error Session::lateness_of(const Pending& pending, Time now) const {
  const Duration allowed = until(pending.deadline, pending.submitted);
  const Duration silence = keeper_.silence(now);
  // A live owner answers a probe at once, however long its work takes.
  if (silence > RetryTimer::kShortestWait &&
      silence >= std::min<Duration>(allowed / 2, std::chrono::seconds(1))) {
    return unreachable(silence);
  }
  return timed_out("not finished within {}; {}", human_duration(allowed),
                   pending.advice != nullptr ? pending.advice : "give it a longer timeout");
}

Error Session::unreachable(Duration silence) const {
  if (follows_head()) {
    return unavailable("no owner has served partition {} for {}; see `psctl partitions`",
                       *keeper_.hello().partition, human_duration(silence));
  }
  return unavailable("the owner has not answered for {}; check that its psd is running and can be reached",
                     human_duration(silence));
}

}  // namespace tensorhold
