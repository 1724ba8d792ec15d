#include "services/replica/catch_up.h"

#include "services/journal/entry_codec.h"

namespace tensorhold {
namespace {

// A backlog that a newcomer applies within some tens of milliseconds.
constexpr std::uint64_t kShortBacklog = std::uint64_t{16} << 20;

// Other chains' parcels may wait behind one.
constexpr std::size_t kCatchUpPageBytes = std::size_t{2} << 20;

constexpr Duration kPatienceWithNewcomers = std::chrono::seconds(2);

Payload text_payload(const std::string& text) {
  return payload_of(Tensor::of(std::vector<std::uint8_t>(text.begin(), text.end())));
}

}  // namespace

CatchUp::CatchUp(const ReplicaMeans& means, Tail tail, NextCopy to, std::uint32_t attempt)
    : means_(means), tail_(std::move(tail)), to_(to), loop_(scope_.wrap(tail_.copy.quarters().host->loop)) {
  ran_ = run(attempt);
  when_done_on(loop_, ran_, [this](const Future<>&) {
    capture_.reset();
    means_.review();
  });
}

Future<> CatchUp::run(std::uint32_t attempt) {
  using enum op::Relay::Kind;
  const Future<Response> invited = to_.send(kInvite);
  co_await on(loop_, invited);
  was_invited_ = true;
  const Future<Payload> made = cut(attempt);
  const Payload moment = co_await on(loop_, made);
  const Future<Response> begun = to_.send(kMoment, start_.value(), moment);
  co_await on(loop_, begun);
  const Future<> sent = send_pages();
  co_await on(loop_, sent);

  const Future<Response> sealed = to_.send(kSeal);
  downlink_ = std::make_shared<Downlink>(means_.copies.host, to_, *start_, tail_.on_news);
  downlink_->send(tail_.log);
  co_await on(loop_, sealed);
  takes_tags_ = true;
  const Future<> tagged = tail_.send_tags(to_);
  co_await on(loop_, tagged);
}

// Gives the partition's moment, as the manifest of a checkpoint without objects.
Future<Payload> CatchUp::cut(std::uint32_t attempt) {
  Partition& partition = tail_.copy.partition();
  const auto manifest = std::make_shared<Manifest>(Manifest{means_.seat_of(partition.id())});
  const Future<> made = partition.scheduler().at_rest(
      partition.shards(),
      [this, alive = std::weak_ptr(alive_), &partition, manifest, attempt](const Scheduler::Turns& turns) {
        if (alive.expired()) return;
        start_ = tail_.last_applied();
        start_weight_ = tail_.log.weight_up_to(*start_);
        manifest->heading = {.cut = to_.store.copy, .entry = partition.last_entry()};
        manifest->moment = partition.moment();
        capture_ = std::make_shared<Capture>(partition, turns,
                                             Capture::Config{.is_for_a_copy = true,
                                                             .insists = false,
                                                             .patience = kPatienceWithNewcomers,
                                                             .attempt = attempt,
                                                             .page_bytes = kCatchUpPageBytes});
      });
  co_await on(loop_, made);
  co_return text_payload(to_json(*manifest));
}

// A partition that has all its copies is in no hurry, and leaves three quarters of the time to training.
Future<> CatchUp::send_pages() {
  constexpr int kRestPerWork = 3;
  for (;;) {
    const Time start = means_.host().now();
    const Future<Capture::Item> next = capture_->next();
    const Capture::Item item = co_await on(loop_, next);
    if (std::holds_alternative<std::monostate>(item)) break;
    const auto* const object = std::get_if<Capture::Object>(&item);
    Payload payload = object != nullptr ? text_payload(to_json(object->record))
                                        : to_parcel(std::get<Page>(item), *means_.host().pool);
    const std::uint64_t bytes = payload.bytes();
    const Future<Response> sent = to_.send(
        object != nullptr ? op::Relay::Kind::kObject : op::Relay::Kind::kPage, 0, std::move(payload));
    co_await on(loop_, sent);
    page_bytes_ += bytes;
    means_.stats.catch_up_bytes += bytes;
    loop_->post(tail_.on_news);
    const bool is_full =
        means_.layout.running_copies(means_.layout.chains[to_.store.partition]) >= means_.layout.copies;
    const Future<> rested =
        is_full
            ? means_.pause(std::min(kRestPerWork * (means_.host().now() - start), kPatienceWithNewcomers / 8))
            : ready_future();
    co_await on(loop_, rested);
  }
  capture_.reset();
}

const Error* CatchUp::failure() const {
  if (ran_.done() && ran_.error() != nullptr) return ran_.error();
  return downlink_ ? downlink_->failure() : nullptr;
}

std::uint64_t CatchUp::advance(std::uint64_t confirmed) {
  if (!start_) return kAll;
  const ParcelLog& log = tail_.log;
  if (downlink_) downlink_->send(log);
  const std::uint64_t taken = log.weight_up_to(std::min(delivered(), log.last()));
  is_awaited_ |=
      ran_.done() && ran_.error() == nullptr && log.weight_up_to(confirmed) <= taken + kShortBacklog;
  if (is_awaited_) return delivered();
  return std::max(delivered(),
                  log.last_within(start_weight_ + kShortBacklog + (page_bytes_ + taken - start_weight_) / 2));
}

bool CatchUp::is_ready(std::uint64_t confirmed) const { return is_awaited_ && delivered() >= confirmed; }

void CatchUp::on_tick(Time now) {
  if (capture_) capture_->on_tick(now);
}

Time CatchUp::next_tick() const {
  return std::min(capture_ ? capture_->next_tick() : kNever, downlink_ ? downlink_->next_attempt() : kNever);
}

}  // namespace tensorhold
