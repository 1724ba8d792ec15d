#include "services/publications/drafts.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "services/publications/parts.h"

namespace tensorhold {
namespace {

// No publisher makes this many versions between a power cut and the last sync before it.
constexpr std::int64_t kLeapAfterLoss = 1'000'000;

constexpr std::size_t kMostFloors = 65'536;

// An offer fails a little before its deadline, so that the caller hears which ranks are missing.
Time last_moment_for(const IncomingRequest& incoming) {
  if (incoming.deadline == kNever) return kNever;
  return incoming.deadline -
         std::min<Duration>((incoming.deadline - incoming.arrived) / 10, std::chrono::milliseconds(200));
}

auto meeting_of(const op::Offer& offer) { return std::tuple(offer.name, offer.group, offer.version); }

void check_offer(const op::Offer& offer) {
  check_name("a name", offer.name);
  if (!offer.group.empty()) check_name("a group", offer.group);
  if (offer.ranks > kMaxRanks || offer.rank >= offer.ranks || offer.keep == 0 || offer.keep > kMaxKept ||
      offer.version < 0 || offer.restored_highest > kMaxVersion ||
      (offer.ranks > 1 && (!offer.exact || offer.restored_highest)))
    throw invalid_argument("the offer's numbers make no sense");
}

}  // namespace

struct Drafts::Draft {
  struct Seat {
    std::uint64_t ticket = 0;  // tells its offer from an earlier one of the same rank
    Tensor offer;
  };
  struct Planned {
    VersionPlan plan;
    Tensor outline;
    std::vector<Tensor> tasks;
  };

  // On any thread.
  static Planned plan_for(const op::Offer& terms, const std::vector<Tensor>& offered, Spread spread) {
    if (terms.restored_highest) {
      return {
          {.outline = read_outline(offered.front()), .tasks = {{}}}, offered.front(), {to_bytes(RankTask())}};
    }
    std::vector<Outline> offers;
    offers.reserve(offered.size());
    for (const Tensor& bytes : offered) offers.push_back(read_offer(bytes));
    Planned planned{merge_offers(offers, spread)};
    planned.outline = to_bytes(planned.plan.outline);
    for (const RankTask& task : planned.plan.tasks) planned.tasks.push_back(to_bytes(task));
    return planned;
  }

  std::string missing_ranks() const {
    constexpr std::size_t kMostNamed = 8;
    std::string named;
    for (std::uint32_t rank = 0, found = 0; rank < terms.ranks && found <= kMostNamed; ++rank) {
      if (!seats.contains(rank))
        named += (found > 0 ? ", " : "") + (found == kMostNamed ? "..." : std::to_string(rank));
      found += seats.contains(rank) ? 0 : 1;
    }
    return named;
  }

  const std::uint64_t id;
  const op::Offer terms;  // the first rank's
  std::map<std::uint32_t, Seat> seats;
  bool has_all_ranks = false;
  std::optional<Error> objection;  // for when they have come, so that all hear of it
  std::shared_ptr<const Planned> planned;
  std::vector<PartitionId> partitions;
  std::map<std::uint32_t, std::vector<std::uint64_t>> checksums;  // of the ranks that have sent their parts
  std::string publisher;
  std::optional<std::int64_t> number;  // once it is current
  std::optional<Error> failure;
};

bool Drafts::is_open(std::uint64_t id) const {
  const auto found = drafts_.find(id);
  return found != drafts_.end() && !found->second->failure && !found->second->number;
}

void Drafts::raise_floor(const std::string& name, std::int64_t number) {
  if (floors_.size() >= kMostFloors) floors_.erase(floors_.begin());
  floors_[name] = std::max(floors_[name], std::min(number, kMaxVersion - 1));
}

// --- Offers ---

Future<Answer> Drafts::serve(IncomingPtr incoming, const op::Offer& offer) {
  check_offer(offer);
  if (host_->map.partitions().home_of(offer.name) != partition_.id())
    throw invalid_argument("a version is offered to its name's home");
  const std::int64_t number = next_number(offer);
  const DraftPtr draft = draft_for(offer);
  const std::uint64_t ticket = ++last_ticket_;
  const std::function<void()> leaves = std::bind_front(&Drafts::leave, this, draft, offer.rank, ticket);
  std::shared_ptr<void> seat(this, [loop = host_->loop, leaves](void*) { loop->post(leaves); });

  const Tensor offered = bytes_in(std::move(incoming->data));
  offered.freeze();
  if (!draft->seats.insert_or_assign(offer.rank, Draft::Seat{ticket, offered}).second)
    waiters_.wake(offer.name);
  if (offer.rank == 0) draft->publisher = incoming->client->holder;
  if (offer.keep != draft->terms.keep) {
    draft->objection = invalid_argument("rank {} gives keep={}, but rank {} gives {}", offer.rank, offer.keep,
                                        draft->terms.rank, draft->terms.keep);
  }
  if (offer.ranks != draft->terms.ranks) {
    fail(*draft, invalid_argument("rank {} gives ranks={}, but rank {} gives {}", offer.rank, offer.ranks,
                                  draft->terms.rank, draft->terms.ranks));
  } else if (draft->seats.size() == offer.ranks) {
    const Future<> made = plan(draft);
    co_await on(host_->loop, made);
  }
  const Future<> planned = await_plan(incoming, draft, offer.rank, ticket);
  co_await on(host_->loop, planned);
  Payload task;
  task.add(draft->planned->tasks[offer.rank]);
  co_return Answer{result::Numbers{draft->id, static_cast<std::uint64_t>(number), history(),
                                   draft->planned->plan.outline.bytes()},
                   std::move(task), std::move(seat)};
}

Drafts::DraftPtr Drafts::draft_for(const op::Offer& offer) {
  const auto met = meetings_.find(meeting_of(offer));
  if (met != meetings_.end() && offer.ranks > 1) return met->second;
  const auto draft = std::make_shared<Draft>(Draft{host_->random_id(), offer});
  if (offer.ranks > 1) meetings_.emplace(meeting_of(offer), draft);
  return drafts_[draft->id] = draft;
}

Future<> Drafts::await_plan(IncomingPtr incoming, DraftPtr draft, std::uint32_t rank, std::uint64_t ticket) {
  const std::pair alarm(last_moment_for(*incoming), ticket);
  for (;;) {
    if (draft->failure) throw *draft->failure;
    if (const auto seat = draft->seats.find(rank);
        seat == draft->seats.end() || seat->second.ticket != ticket)
      throw conflict("another call has offered rank {} of this version and group", rank);
    if (draft->planned) co_return;
    if (!draft->has_all_ranks && host_->now() >= alarm.first) {
      throw timed_out("of {} ranks, these have not offered version {} in the group '{}': {}",
                      draft->terms.ranks, draft->terms.version, printable(draft->terms.group),
                      draft->missing_ranks());
    }
    incoming->require_wanted(host_->now());
    if (!draft->has_all_ranks) alarms_.emplace(alarm, draft->terms.name);
    const Future<> news = waiters_.next(draft->terms.name, incoming);
    co_await on(host_->loop, news);
    alarms_.erase(alarm);
  }
}

void Drafts::on_tick(Time now) {
  while (next_tick() <= now) waiters_.wake(alarms_.extract(alarms_.begin()).mapped());
}

// It never fails, but the draft may.
Future<> Drafts::plan(DraftPtr draft) {
  close_meeting(*draft);
  draft->has_all_ranks = true;
  if (draft->objection) co_return fail(*draft, *draft->objection);
  std::vector<Tensor> offered;
  for (auto& [rank, seat] : draft->seats) offered.push_back(std::exchange(seat.offer, {}));
  const PartitionId partitions = host_->map.partitions().size();
  const auto merged = run_on(*host_->workers, [terms = draft->terms, offered = std::move(offered),
                                               spread = Spread{partitions, host_->map.min_shard_bytes()}] {
    return std::make_shared<const Draft::Planned>(Draft::plan_for(terms, offered, spread));
  });
  try {
    draft->planned = co_await on(host_->loop, merged);
  } catch (const Error& error) {
    co_return fail(*draft, error);
  }
  if (draft->failure) co_return;
  draft->partitions = draft->planned->plan.outline.partitions(partition_.id(), partitions);
  waiters_.wake(draft->terms.name);
}

std::int64_t Drafts::next_number(const op::Offer& offer) {
  const PublishedVersion* const current = partition_.directory().publication(offer.name);
  if (offer.restored_highest) {
    if (offer.exact && current != nullptr)
      throw conflict("'{}' was created meanwhile; give --replace to restore it", printable(offer.name));
    return std::min(offer.version, kMaxVersion);
  }
  const std::int64_t highest = current != nullptr ? current->highest : -1;
  if (offer.exact && offer.version <= highest) {
    throw conflict(
        "version {} is not above {}, {}; give a higher one, or none", offer.version, highest,
        highest == current->number ? "the current one" : "which this name had before it was restored");
  }
  std::int64_t number = std::max(offer.version, highest + 1);
  if (!offer.exact) {
    if (const auto floor = floors_.find(offer.name); floor != floors_.end())
      number = std::max(number, floor->second + 1);
    // Later numbers may have been lost, whichever this publisher has seen.
    if (current != nullptr && current->history != 0 && current->history != history())
      number =
          (number / kLeapAfterLoss + (number % kLeapAfterLoss < kLeapAfterLoss / 2 ? 1 : 2)) * kLeapAfterLoss;
  }
  if (number > kMaxVersion) throw invalid_argument("a version is at most 2^62; drop the name to start again");
  return number;
}

// --- Switching ---

Future<Answer> Drafts::serve(IncomingPtr incoming, const op::Publish& publish) {
  if (const PublishedVersion* const done = partition_.directory().ledger().find(publish.version))
    co_return Answer{static_cast<result::Number>(done->number)};
  const auto found = drafts_.find(publish.version.generation);
  if (found == drafts_.end()) throw owner_lost("the name's home has changed since the version was offered");
  const DraftPtr draft = found->second;
  if (draft->failure) throw *draft->failure;

  const Tensor sums = bytes_in(std::move(incoming->data));
  if (!draft->planned || publish.rank >= draft->terms.ranks ||
      sums.bytes() != draft->planned->plan.tasks[publish.rank].proofs.size() * sizeof(std::uint64_t))
    throw invalid_argument("it does not fit the offer");
  const auto [own, is_first] =
      draft->checksums.try_emplace(publish.rank, sums.bytes() / sizeof(std::uint64_t));
  std::copy_n(sums.data(), sums.bytes(), reinterpret_cast<std::byte*>(own->second.data()));
  if (is_first && draft->checksums.size() == draft->terms.ranks) {
    const Future<> switched = switch_to(draft, incoming);
    const Future<> over = completion_of(switched);
    co_await on(host_->loop, over);
    if (switched.error() != nullptr) fail(*draft, *switched.error());
  }
  while (!draft->number) {
    if (draft->failure) throw *draft->failure;
    if (incoming->abandoned()) throw already_closed("it was given up").at("", Outcome::kUnknown);
    const Future<> news = waiters_.next(draft->terms.name, incoming);
    co_await on(host_->loop, news);
  }
  co_return Answer{static_cast<result::Number>(*draft->number)};
}

Future<> Drafts::switch_to(DraftPtr draft, IncomingPtr last) {
  const op::Offer& terms = draft->terms;
  const std::shared_ptr<const Draft::Planned> kept = draft->planned;
  const Draft::Planned& planned = *kept;
  std::vector<std::vector<std::uint64_t>> checksums;
  for (const auto& [rank, sums] : draft->checksums) checksums.push_back(sums);
  planned.plan.require_agreement(checksums);

  const Page outline = {{name_of_part(kOutlinePart), planned.outline}};
  const Future<Journal::Attachment> attached = attach_parts(partition_, outline);
  co_await on(host_->loop, attached);
  // Other partitions may have made their cuts before the version's parts came.
  while (partition_.gate().is_barred()) {
    const Future<> free = partition_.gate().unbarred();
    co_await on(host_->loop, free);
  }
  if (draft->failure) throw *draft->failure;
  last->require_wanted(host_->now());
  partition_.directory().require_room_for(terms.name);

  const std::int64_t number = next_number(terms);
  const PublishedVersion* const current = partition_.directory().publication(terms.name);
  PublishedVersion version{
      .id = draft->id,
      .number = number,
      .highest = std::max(number, terms.restored_highest.value_or(0)),
      .epoch = current != nullptr && current->history == history() ? current->epoch : draft->id,
      .history = history(),
      .publisher = draft->publisher,
      .bytes = planned.outline.bytes() + planned.plan.outline.bytes(),
      .partitions = draft->partitions};
  partition_.commit_parts({terms.name, draft->id}, {number, history(), outline}, attached.get());
  partition_.commit(Cause{last.get(), static_cast<std::uint64_t>(number)}, ObjectKey{terms.name},
                    change::Publish{std::move(version), terms.keep});
  draft->number = number;
  floors_.erase(terms.name);
  waiters_.wake(terms.name);
  config_.on_published(terms.name);
}

// --- Endings ---

void Drafts::leave(const DraftPtr& draft, std::uint32_t rank, std::uint64_t ticket) {
  const auto seat = draft->seats.find(rank);
  if (seat == draft->seats.end() || seat->second.ticket != ticket) return;
  draft->seats.erase(seat);
  if (draft->has_all_ranks && !draft->number)
    fail(*draft, unavailable("rank {} has died or failed, so the version is not published", rank));
  if (!draft->seats.empty()) return;
  close_meeting(*draft);
  drafts_.erase(draft->id);
  host_->free_elsewhere(std::move(draft->planned));
}

void Drafts::close_meeting(const Draft& draft) {
  const auto met = meetings_.find(meeting_of(draft.terms));
  if (met != meetings_.end() && met->second.get() == &draft) meetings_.erase(met);
}

void Drafts::fail(Draft& draft, const Error& error) {
  if (draft.failure) return;
  draft.failure = error.at("", Outcome::kNotRun);
  close_meeting(draft);
  waiters_.wake(draft.terms.name);
  config_.on_abandoned(draft.terms.name, draft.partitions);
}

}  // namespace tensorhold
