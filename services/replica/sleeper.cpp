#include "services/replica/sleeper.h"

#include "core/fail.h"

namespace tensorhold {
namespace {

// A head is where it belongs, and has left out no cut across the cluster, so it gets the first chance.
constexpr Duration kHeadStart = std::chrono::seconds(1);

}  // namespace

bool Sleeper::is_outlived(const Chain& chain) const {
  return std::ranges::any_of(chain.copies, [this](const Listing& other) {
    return other.owner != means_.self() && other.is_running() && !means_.watch.suspects(other.owner);
  });
}

void Sleeper::review(const Chain& chain) {
  using enum Listing::State;
  const Listing::State state = chain.find(means_.self())->state;
  if (is_busy_ || has_failed_ || copy_ || state == kMissing || state == kRunning || is_outlived(chain))
    return;
  if (!loaded_at_) return start(load(state != kAccepted && state != kUnborn));
  const std::string doubt = recovery_ ? recovery_->doubt() : "";
  if (state == kUnborn) return start(begin(""));
  if (state == kAccepted) return start(begin(doubt.empty() ? "no copy that has all of it is left" : doubt));
  if (chain.copies.size() == 1 && doubt.empty()) start(begin(""));
}

void Sleeper::start(const Future<>& step) {
  is_busy_ = true;
  step.on_done([this, loop = quarters_.host->loop](const Future<>& done) {
    loop->post([this, done] {
      is_busy_ = false;
      has_failed_ = done.error() != nullptr;
      if (has_failed_) {
        means_.copies.log(LogLevel::kError, fmt::format("cannot use this owner's copy of partition {}: {}",
                                                        store_.partition, done.error()->what()));
      }
      means_.review();
    });
  });
}

Future<> Sleeper::load(bool must_exist) {
  const Host& host = *quarters_.host;
  if (!means_.stores && must_exist) throw not_found("it was only in memory");
  if (means_.stores) {
    const Future<> loaded =
        run_on(*quarters_.disk_thread, [this, must_exist, seat = means_.seat_of(store_.partition),
                                        journal = means_.stores->journal_of(store_, host.random_id())] {
          if (must_exist && !means_.stores->list().contains(store_)) throw not_found("its folder is gone");
          quarters_.directory = means_.stores->open(seat, store_.copy);
          recovery_ = Recovery::load(quarters_.host, store_.partition, *quarters_.directory, journal,
                                     means_.copies.log);
        });
    co_await on(host.loop, loaded);
  }
  loaded_at_ = host.now();
}

Future<> Sleeper::begin(std::string doubt) {
  const auto recovered = std::make_shared<Recovered>();
  if (recovery_) {
    const Future<> begun =
        run_on(*quarters_.disk_thread, [this, recovered, doubt] { *recovered = recovery_->begin(doubt); });
    co_await on(quarters_.host->loop, begun);
  } else {
    *recovered = start_afresh(quarters_.host, store_.partition);
  }
  copy_ = std::make_shared<Copy>(means_.copies, quarters_, std::move(*recovered));
}

// Whether all have given up, and none has more than this one.
bool Sleeper::is_first_in_line(const Chain& chain) const {
  using enum Listing::State;
  const auto has_given_up = [](const Listing& listed) {
    return listed.state == kDoubtful || listed.state == kMissing;
  };
  const auto merit = [this](const Listing& listed) {
    return std::tuple(listed.state == kDoubtful, listed.entry, means_.layout.owners[listed.owner].is_up());
  };
  const Listing& best = *std::ranges::max_element(chain.copies, {}, merit);
  return std::ranges::all_of(chain.copies, has_given_up) && best.owner == means_.self() &&
         (best.state == kDoubtful || !means_.layout.is_durable);
}

void Sleeper::propose(Chain& chain) const {
  using enum Listing::State;
  Listing& own = *std::ranges::find(chain.copies, means_.self(), &Listing::owner);
  if (copy_) {
    if (!own.is_running()) chain.relist({{own.owner, own.copy}});
  } else if (is_first_in_line(chain)) {
    chain.shrink_to({{own.owner, own.state == kMissing ? means_.host().random_id() : own.copy, kAccepted}});
  } else if (has_failed_ || own.is_running()) {
    own = {own.owner, own.copy, has_failed_ ? kMissing : kRestarted};
  } else if (own.state != kRestarted || is_busy_ || !loaded_at_ || is_outlived(chain)) {
    return;
  } else if (!recovery_->doubt().empty()) {
    own = {own.owner, own.copy, kDoubtful, recovery_->last_entry()};
  } else if (chain.copies.size() > 1) {
    const Listing& head = chain.copies.front();
    const bool defers =
        &head != &own && head.state == kRestarted && means_.host().now() < *loaded_at_ + kHeadStart;
    if (!defers) chain.shrink_to({own});
  }
}

}  // namespace tensorhold
