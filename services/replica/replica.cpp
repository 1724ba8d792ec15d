// Parcels, confirmations and tags on their way through a replica.
#include "services/replica/replica.h"

#include "core/fail.h"
#include "core/memory_budget.h"
#include "services/replica/following.h"
#include "services/replica/tag_sharing.h"

namespace tensorhold {
namespace {

constexpr Duration kPauseBetweenTagAttempts = std::chrono::milliseconds(200);
constexpr Duration kPauseWhileFull = std::chrono::milliseconds(20);

// Then a newcomer no longer keeps others out, since its tail may have given it up.
constexpr Duration kLongestLull = std::chrono::seconds(1);

Tensor bytes_of_parcel(const Payload& parcel) {
  Tensor whole = Tensor::empty({0}, DType::kUInt8);
  parcel.for_each_run([&whole](const Tensor& received, auto) { whole = received; });
  return whole;
}

}  // namespace

bool Replica::belongs_to(const Chain& chain) const {
  const Listing* const listed = chain.find(means_.self());
  if (has_failed_) return false;
  if (listed != nullptr) return listed->copy == store_.copy && listed->is_running() && copy_;
  return is_newcomer_ && chain.epoch == epoch_ && chain.wants(means_.self());
}

bool Replica::is_taking_state(Time now) const {
  return is_newcomer_ && (requests_for_state_ > 0 || now < last_heard_ + kLongestLull);
}

void Replica::fail(const Error& error) {
  if (std::exchange(has_failed_, true)) return;
  means_.copies.log(LogLevel::kError, fmt::format("giving up this owner's copy of partition {}: {}",
                                                  store_.partition, error.what()));
  means_.review();
}

Future<> Replica::close() {
  const bool was_head = is_head();
  has_failed_ = is_closed_ = true;
  const Future<> idle = quarters().scope->close();
  if (was_head) means_.end_leases(store_.partition);
  if (catch_up_) end_catch_up(false);
  next_.reset();
  waiting_.clear();
  return pause_ ? pause_->over : idle;
}

// --- What the copy before sends ---

Future<Answer> Replica::take(const op::Relay& relay, Tensor payload) {
  using enum op::Relay::Kind;
  if (relay.epoch != epoch_ || (is_head() && relay.kind <= kTags) || pause_ || (copy_ && copy_->is_halted()))
    throw stale("this copy takes nothing in epoch {}", relay.epoch);
  if (relay.kind == kParcel) return take_parcel(relay.number, std::move(payload));
  last_heard_ = means_.host().now();
  if (relay.kind <= kSeal) return take_state(relay, std::move(payload));
  if (!copy_) throw invalid_argument("tags have come before the state");
  return receive_tags(*copy_, relay, std::move(payload), previous_, [this] { return share_tags(); });
}

Future<Answer> Replica::take_state(op::Relay relay, Tensor payload) {
  if (!intake_ || copy_) throw invalid_argument("this copy has its state already");
  const std::shared_ptr<Executor> loop = quarters().host->loop;
  ++requests_for_state_;
  if (relay.kind == op::Relay::Kind::kMoment) {
    log_ = ParcelLog(applied_ = confirmed_ = relay.number);
    has_moment_ = true;
  }
  try {
    if (relay.kind == op::Relay::Kind::kSeal) {
      const Future<std::shared_ptr<Copy>> finished = intake_->finish();
      copy_ = co_await on(loop, finished);
      apply_parcels();
      const Future<> saved = means_.stores ? copy_->checkpoints().take_first() : ready_future();
      co_await on(loop, saved);
    } else {
      const Future<> taken = intake_->take(relay.kind, std::move(payload));
      co_await on(loop, taken);
    }
  } catch (const Error& error) {
    fail(error);
    throw;
  }
  --requests_for_state_;
  last_heard_ = means_.host().now();
  co_return Answer();
}

Future<Answer> Replica::take_parcel(std::uint64_t number, Tensor parcel) {
  if (!has_moment_ || number > log_.last() + 1) throw stale("parcel {} is out of turn", number);
  const Future<> confirmed = number <= confirmed_ ? ready_future() : waiting_[number].future();
  if (number > log_.last()) {
    log_.add(payload_of(std::move(parcel)));
    if (next_) next_->send(log_);
    if (copy_ && !is_applying_) apply_parcels();
  }
  return confirmed
      .then(
          [this](const Future<>& done) { return done.error() == nullptr && copy_ ? copy_->settled() : done; })
      .then([this](const Future<>& done) {
        done.get();
        const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
        const bool is_full = (budget && !budget->has_room_for_object(0)) || (next_ && next_->is_full());
        return Answer{result::Number{is_full ? 1U : 0U}};
      });
}

Future<> Replica::apply_parcels() {
  is_applying_ = true;
  try {
    while (applied_ < log_.last() && !copy_->is_halted()) {
      const Payload& parcel = log_.at(applied_ + 1);
      if (parcel.bytes() == 0) {
        ++applied_;
      } else {
        const Future<> followed = follow_parcel(*copy_, bytes_of_parcel(parcel), [this] { ++applied_; });
        co_await on(quarters().host->loop, followed);
      }
      advance();
    }
  } catch (const Error& error) {
    fail(error);
    co_return;
  }
  is_applying_ = false;
  if (means_.layout.chains[store_.partition].copies.front().owner == means_.self()) means_.review();
}

// --- Passing on, and confirming ---

void Replica::collect() {
  if (!outlet_) return;
  for (Payload& parcel : outlet_->take()) log_.add(std::move(parcel));
  applied_ = log_.last();
}

Task Replica::advance_later() {
  return [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->advance();
  };
}

void Replica::advance() {
  if (has_failed_) return;
  collect();
  std::uint64_t held = applied_;
  if (next_) {
    next_->send(log_);
    held = std::min(held, next_->confirmed());
  }
  if (outlet_) outlet_->is_full = next_ && next_->is_full();
  if (catch_up_) held = std::min(held, catch_up_->advance(confirmed_));
  confirmed_ = std::max(confirmed_, held);
  log_.forget_up_to(std::min(confirmed_, catch_up_ ? catch_up_->delivered() : confirmed_));
  const bool has_proposal =
      catch_up_ ? catch_up_->is_ready(confirmed_) : stopped_in_ == epoch_ && confirmed_ == log_.last();
  if (has_proposal && !had_proposal_) means_.review();
  had_proposal_ = has_proposal;
  while (!lacks_copies_ && !waiting_.empty() && waiting_.begin()->first <= confirmed_)
    waiting_.extract(waiting_.begin()).mapped().set_value();
}

// The reply goes by the loop's queue in any case, so that it overtakes none that has waited.
Future<> Replica::confirmed(std::uint64_t parcels) {
  // An entry that is still in the outlet serves as well as an empty parcel, and so does another read's.
  const std::uint64_t made = log_.last() + outlet_->size();
  const std::uint64_t last = std::max(made, parcels + 1);
  if (last > made) outlet_->add({});
  if (last <= confirmed_) quarters().host->loop->post(advance_later());
  return waiting_[last].future();
}

// A head that refuses rows keeps asking, with empty parcels, whether there is room again.
Time Replica::next_question() const {
  const bool is_idle =
      outlet_ && next_ && next_->is_full() && next_->confirmed() == log_.last() + outlet_->size();
  return is_idle ? next_->last_confirmation() + kPauseWhileFull : kNever;
}

void Replica::on_tick(Time now) {
  if (now >= next_question()) outlet_->add({});
  if (Copy* const running = copy()) running->on_tick(now);
  if (catch_up_) catch_up_->on_tick(now);
  if ((next_ && now >= next_->next_attempt()) || catch_up_) advance();
}

Time Replica::next_tick() const {
  const Copy* const running = copy();
  return std::min({running != nullptr ? running->next_tick() : kNever, next_ ? next_->next_attempt() : kNever,
                   catch_up_ ? catch_up_->next_tick() : kNever, next_question()});
}

// --- Tags ---

Future<> Replica::send_tags_to(NextCopy to) {
  if (!means_.stores) co_return;
  const std::shared_ptr<Executor> loop = quarters().host->loop;
  const Permit permit = tag_queue_.join();
  co_await on(loop, permit.ready());
  const Future<> sent = send_tags(*copy_, to, catch_up_ ? Shared::kTags : Shared::kTagsAndCuts);
  co_await on(loop, sent);
}

Future<> Replica::share_tags() {
  const std::shared_ptr<Executor> loop = quarters().host->loop;
  while (next_ || (catch_up_ && catch_up_->takes_tags())) {
    const NextCopy to = next_ ? next_->to() : catch_up_->to();
    const Future<> sent = send_tags_to(to);
    const Future<> over = completion_of(sent);
    co_await on(loop, over);
    if (sent.error() == nullptr && to.epoch == epoch_) break;
    const Future<> paused = means_.pause(kPauseBetweenTagAttempts);
    co_await on(loop, paused);
  }
  if (std::exchange(tags_shared_in_, epoch_) != epoch_) means_.review();
}

}  // namespace tensorhold
