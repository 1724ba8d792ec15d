#include "sim/storm.h"

#include "core/fail.h"

namespace tensorhold::sim {

Storm::Storm(World& world) : world_(world), calm_(world.below(3) == 0) {
  world.weather = {.loss = static_cast<double>(world.below(calm_ ? 10 : 25)) / 100,
                   .duplication = static_cast<double>(world.below(20)) / 100,
                   .jitter = world.up_to(calm_ ? 20ms : 60ms)};
  for (std::size_t i = 0; i < kClients; ++i) {
    clients_.push_back(&world.start_client(fmt::format("client-{}", i)));
  }
}

void Storm::advance() {
  if (!calm_ && world_.chance(0.15)) strike();
  if (world_.chance(0.5)) world_.run_for(world_.up_to(world_.chance(0.06) ? 4000ms : 150ms));
}

void Storm::strike() {
  const bool at_owner = world_.chance(0.3);
  const auto index = static_cast<MemberIndex>(world_.below(at_owner ? world_.owner_count() : kClients));
  Process& victim = at_owner ? world_.owner(index) : *clients_[index];
  if (victim.running()) {
    world_.chance(0.5) ? victim.pause() : victim.crash();
  } else if (victim.alive()) {
    victim.resume();
  }
  if (victim.alive() || world_.chance(0.3)) return;
  if (at_owner) return world_.restart_owner(index);
  clients_[index] = &world_.start_client(victim.name());
}

Process* Storm::pick_client() {
  Process* client = clients_[world_.below(kClients)];
  return client->running() ? client : nullptr;
}

Timeout Storm::pick_timeout() { return calm_ || world_.chance(0.75) ? 60s : world_.up_to(300ms); }

void Storm::track(const Future<>& operation) {
  ++tally_->started;
  operation.on_done([tally = tally_, &world = world_](const Future<>& done) {
    Coverage& coverage = tally->coverage;
    const Error* error = done.error();
    ++(error != nullptr ? coverage.failed : coverage.succeeded);
    if (error != nullptr && !tally->first_error) tally->first_error = *error;
    coverage.fingerprint =
        coverage.fingerprint * 31 + coverage.failed + world.now().time_since_epoch().count();
  });
}

void Storm::pass() {
  world_.heal();
  const Coverage& coverage = tally_->coverage;
  // Well within the long timeout: nothing may need its deadline to end.
  if (!world_.run_until([&] { return coverage.succeeded + coverage.failed == tally_->started; }, 30s)) {
    tally_->first_error.reset();
    world_.run_for(60s);  // its error will say which it was
    throw Violation(fmt::format("an operation hangs after the healing: {}", tally_->first_error
                                                                                ? tally_->first_error->what()
                                                                                : "even past its deadline"));
  }
  if (calm_ && tally_->first_error) {
    throw Violation(fmt::format("nobody died or gave up, and yet: {}", tally_->first_error->what()));
  }
}

Sweep sweep(Coverage (*program)(std::uint64_t), std::uint64_t first_seed, std::uint64_t seeds) {
  Sweep result;
  for (std::uint64_t seed = first_seed; seed < first_seed + seeds && !result.violation; ++seed) {
    try {
      const Coverage coverage = program(seed);
      result.coverage.succeeded += coverage.succeeded;
      result.coverage.failed += coverage.failed;
    } catch (const std::exception& violation) {
      result.violation = fmt::format("{} (replay it with ./dev sim --seed {})", violation.what(), seed);
    }
  }
  return result;
}

}  // namespace tensorhold::sim
