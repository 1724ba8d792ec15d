// How a replica follows the changes of its chain, and which changes it asks for. See Note [Chains].
#include "core/fail.h"
#include "services/replica/replica.h"

namespace tensorhold {
namespace {

constexpr Duration kPauseBetweenInvitations = std::chrono::milliseconds(50);
constexpr Duration kPauseAfterCatchUpFailure = std::chrono::milliseconds(250);
constexpr std::uint32_t kMostPauseDoublings = 7;

}  // namespace

void Replica::review(const Chain& chain, Leave leave) {
  if (pause_ && pause_->over.done()) become_follower();
  if (chain.find(means_.self()) == nullptr) return;
  if (chain.epoch != epoch_) enter_epoch(chain);
  review_catch_up(chain, leave.to_catch_up);
  review_backing();
  if (is_changing_role_ || pause_) return;
  if (is_head()) {
    if (leave.to_hand_over && should_hand_over(chain)) stop_leading();
  } else if (chain.copies.front().owner == means_.self() && stopped_in_ != epoch_ && !is_applying_) {
    take_over();
  }
}

void Replica::enter_epoch(const Chain& chain) {
  const Listing* const own = chain.find(means_.self());
  const Listing* const next = own != &chain.copies.back() ? own + 1 : nullptr;
  if (catch_up_) end_catch_up(next != nullptr && next->copy == catch_up_->to().store.copy);
  if (stopped_in_ != 0 && stopped_in_ == epoch_ && own != chain.copies.data()) ++means_.stats.handovers;
  epoch_ = chain.epoch;
  is_newcomer_ = false;
  next_.reset();
  previous_.reset();
  if (own != chain.copies.data())
    previous_ = {&means_.peers, own[-1].owner, {store_.partition, own[-1].copy}, epoch_};
  tag_queue_ = {};  // what the last epoch is waiting for may now be waiting for this copy
  if (next != nullptr) {
    const NextCopy to{&means_.peers, next->owner, {store_.partition, next->copy}, epoch_};
    next_ = std::make_shared<Downlink>(means_.copies.host, to, confirmed_, advance_later());
  }
  if (!is_head()) waiting_.clear();  // the copy before asks again
  if (is_head()) share_tags();
  means_.host().loop->post(advance_later());
}

// Replies that have waited for other copies go before those that need not.
void Replica::review_backing() {
  const std::size_t copies = means_.layout.chains[store_.partition].copies.size();
  lacks_copies_ = is_head() && copies < means_.layout.min_copies;
  if (!outlet_) return;
  outlet_->is_open = has_receiver();
  if (has_receiver() || lacks_copies_) {
    is_backed_ = true;
  } else if (is_backed_) {
    advance();
    quarters().host->loop->post(
        [this] { is_backed_ = has_receiver() || lacks_copies_ || !waiting_.empty(); });
  }
}

// --- Catching a newcomer up ---

bool Replica::is_fit_newcomer(const Chain& chain, MemberIndex owner) const {
  return chain.wants(owner) && chain.find(owner) == nullptr && means_.layout.owners[owner].is_up() &&
         !means_.watch.suspects(owner);
}

void Replica::review_catch_up(const Chain& chain, bool may_start) {
  const Time now = means_.host().now();
  if (catch_up_) {
    const Error* const failure = catch_up_->failure();
    if (appended_in_ == epoch_ || (failure == nullptr && is_fit_newcomer(chain, catch_up_->to().owner)))
      return;
    next_catch_up_ = now + kPauseBetweenInvitations;
    if (failure != nullptr && catch_up_->was_invited()) {
      next_catch_up_ =
          now + kPauseAfterCatchUpFailure * (1 << std::min(failed_catch_ups_++, kMostPauseDoublings));
      means_.copies.log(LogLevel::kWarning, fmt::format("partition {} could not be copied: {}",
                                                        store_.partition, failure->what()));
    }
    return end_catch_up(false);
  }
  const auto newcomer =
      std::ranges::find_if(chain.wanted, [&](MemberIndex owner) { return is_fit_newcomer(chain, owner); });
  if (!may_start || next_ || copy() == nullptr || now < next_catch_up_ || newcomer == chain.wanted.end())
    return;
  const auto last_applied = [this] {
    collect();
    return applied_;
  };
  const NextCopy to{&means_.peers, *newcomer, {store_.partition, means_.host().random_id()}, epoch_};
  if (outlet_) outlet_->is_open = true;
  catch_up_ =
      std::make_unique<CatchUp>(means_,
                                CatchUp::Tail{*copy_, log_, last_applied,
                                              std::bind_front(&Replica::send_tags_to, this), advance_later()},
                                to, failed_catch_ups_);
}

void Replica::end_catch_up(bool has_succeeded) {
  if (has_succeeded) failed_catch_ups_ = 0;
  if (catch_up_->was_invited()) ++(has_succeeded ? means_.stats.catch_ups : means_.stats.abandoned_catch_ups);
  catch_up_.reset();
  means_.host().loop->post(advance_later());
  means_.review();
}

// --- Becoming the head, and ceasing to be ---

// To the partition a new head is a restart: its entry puts ages and graces on this owner's clock.
Future<> Replica::take_over() {
  Partition& partition = copy_->partition();
  is_changing_role_ = true;
  const Future<> led = partition.scheduler().at_rest(partition.shards(), [this, &partition](
                                                                             const Scheduler::Turns&) {
    const Chain& chain = means_.layout.chains[store_.partition];
    if (chain.epoch != epoch_ || chain.copies.front().owner != means_.self() || is_applying_ ||
        copy_->is_halted())
      return;
    outlet_ = std::make_shared<Outlet>(
        [loop = quarters().host->loop, advance = advance_later()] { loop->post(advance); });
    outlet_->is_open = has_receiver();
    partition.set_outlet(outlet_);
    partition.commit(change::Begin{partition.lineage(), false, means_.host().now() - partition.last_time()});
    std::vector<std::uint64_t> tenures;
    tenures.reserve(means_.layout.chains.size());
    for (const Chain& each : means_.layout.chains) tenures.push_back(each.tenure);
    copy_->lead(this, epoch_, std::move(tenures));
    review_backing();
    share_tags();
    if (!chain.has_failed_over) return;
    ++means_.stats.failovers;
    means_.copies.log(LogLevel::kWarning,
                      fmt::format("took over partition {}, whose head is lost", store_.partition));
  });
  const Future<> over = completion_of(led);
  co_await on(quarters().host->loop, over);
  is_changing_role_ = false;
  if (led.error() != nullptr) fail(*led.error());
}

// It waits for what would be broken off, and for as long as names hold references here.
bool Replica::should_hand_over(const Chain& chain) const {
  const bool is_forced = means_.layout.owners[means_.self()].is_forced;
  return chain.has_all_wanted() && chain.wanted.front() != means_.self() &&
         means_.layout.running_copies(chain) == chain.copies.size() &&
         (is_forced || (!copy_->head()->is_busy() && !copy_->checkpoints().is_busy() &&
                        !copy_->head()->has_bound_names()));
}

// To its clients that is as if it had died. What it had under way is dropped between two entries.
void Replica::stop_leading() {
  Partition& partition = copy_->partition();
  is_changing_role_ = true;
  partition.scheduler().at_rest(partition.shards(), [this](const Scheduler::Turns&) {
    is_changing_role_ = false;
    const Chain& chain = means_.layout.chains[store_.partition];
    if (chain.epoch != epoch_ || !should_hand_over(chain) || copy_->is_halted()) return;
    stopped_in_ = epoch_;
    collect();
    outlet_.reset();
    const auto tidy = [disk = means_.copies.checkpoints.disk_thread,
                       directory = quarters().directory](const Future<>&) {
      return directory ? completion_of(run_on(*disk, [directory] { directory->tidy(); })) : ready_future();
    };
    pause_ = Pause{quarters().scope->close().then(tidy)};
    means_.end_leases(store_.partition);
    waiting_.clear();
    lacks_copies_ = is_backed_ = false;
    when_done_on(means_.host().loop, pause_->over, [review = means_.review](const Future<>&) { review(); });
    advance();
  });
}

void Replica::become_follower() {
  Quarters next = Quarters::of_its_own(means_.copies);
  next.directory = quarters().directory;
  auto partition = std::make_unique<Partition>(next.host, store_.partition);
  partition->inherit(copy_->partition());
  copy_ = std::make_shared<Copy>(means_.copies, std::move(next), Recovered{std::move(partition)});
  pause_.reset();
}

// --- Proposing ---

void Replica::propose(Chain& chain, bool is_stopping) {
  if (chain.find(means_.self()) == nullptr || propose_deletions(chain, is_stopping)) return;
  std::vector<Listing> listed = chain.copies;
  if (stopped_in_ == epoch_) {
    if (pause_ || confirmed_ < log_.last()) return;
    const auto heir = chain.wanted.empty() ? listed.end()
                                           : std::ranges::find(listed, chain.wanted.front(), &Listing::owner);
    if (heir != listed.end()) std::iter_swap(listed.begin(), heir);
    chain.relist(std::move(listed));
  } else if (catch_up_ && catch_up_->is_ready(confirmed_) && catch_up_->failure() == nullptr &&
             is_fit_newcomer(chain, catch_up_->to().owner)) {
    appended_in_ = epoch_;
    listed.push_back({catch_up_->to().owner, catch_up_->to().store.copy});
    chain.relist(std::move(listed));
  } else if (appended_in_ == epoch_) {
    chain.relist(std::move(listed));
  } else if (is_head()) {
    propose_as_head(chain);
  }
}

bool Replica::propose_deletions(Chain& chain, bool is_stopping) const {
  const MemberIndex self = means_.self();
  std::vector<Listing> listed = chain.copies;
  std::erase_if(listed, [&](const Listing& other) {
    const bool is_stuck = next_ && next_->to().owner == other.owner && next_->failure() != nullptr;
    return other.owner != self && (!other.is_running() || is_stuck || means_.watch.suspects(other.owner));
  });
  const bool has_lost_head = listed.front() != chain.copies.front();
  const auto is_heir = [&](const Listing& other) {
    return other.owner != self && means_.watch.has_just_heard(other.owner);
  };
  if (is_stopping && std::ranges::any_of(listed, is_heir)) std::erase(listed, *chain.find(self));
  if (listed.size() == chain.copies.size()) return false;
  chain.shrink_to(std::move(listed));
  chain.has_failed_over |= has_lost_head;
  return true;
}

// A head that is not wanted at all hands over first, and is then deleted by the next.
void Replica::propose_as_head(Chain& chain) const {
  const MemberIndex self = means_.self();
  if (!means_.layout.is_durable || chain.copies.size() >= means_.layout.copies) chain.former.clear();
  if (!chain.has_all_wanted()) return;
  chain.is_pinned = chain.wanted.front() != self && copy_->head()->has_bound_names();
  std::vector<Listing> listed = chain.copies;
  std::erase_if(listed,
                [&](const Listing& other) { return !chain.wants(other.owner) && other.owner != self; });
  // The one that goes may have the only sound files of a tag.
  if (listed.size() < chain.copies.size() && tags_shared_in_ == epoch_ &&
      means_.layout.running_copies(chain) == chain.copies.size())
    chain.relist(std::move(listed));
}

}  // namespace tensorhold
