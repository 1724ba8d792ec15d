// What the random programs share: a few clients, and the faults that befall them and the owners.
#pragma once

#include "sim/programs.h"
#include "sim/world.h"

namespace tensorhold::sim {

class Storm {
 public:
  static constexpr std::size_t kClients = 3;

  explicit Storm(World& world);

  // In a third of the seeds only the network misbehaves. Then no operation has an excuse to fail.
  bool calm() const { return calm_; }

  // Lets some time pass, in which a process may be paused, resumed, killed or started again.
  void advance();

  // A client that can act now, or null.
  Process* pick_client();

  // Unless it is calm, some are too short for the weather.
  Timeout pick_timeout();

  // Counts the operation, and holds it to ending, and in calm weather to succeeding.
  void track(const Future<>& operation);

  // Heals the world, and waits until every tracked operation has ended.
  void pass();

  const Coverage& coverage() const { return tally_->coverage; }

 private:
  struct Tally {
    Coverage coverage;
    std::uint64_t started = 0;
    std::optional<Error> first_error;
  };

  void strike();

  World& world_;
  bool calm_;
  std::vector<Process*> clients_;
  std::shared_ptr<Tally> tally_ = std::make_shared<Tally>();
};

}  // namespace tensorhold::sim
