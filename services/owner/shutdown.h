// The steps by which an owner stops.
#pragma once

#include <optional>

#include "services/head/copies.h"

namespace tensorhold {

// Note [A still owner]
// Without a journal, the next run has only the last checkpoint, so no entry may follow its cut. The goodbye
// ends the requests, and halting ends what time and other owners do: graces, workers that stay away, sweeps
// and decisions. Halting begins with the drain, since a worker whose push is put off cannot meet a grace. The
// next run starts each grace again.
//
// Confined to the loop.
class Shutdown {
 public:
  // An owner with a data directory has a successor. `own_origin` is that of the owner's own client.
  Shutdown(HostPtr host, const Responder& responder, Copies& copies, bool has_successor,
           Incarnation own_origin)
      : host_(std::move(host)),
        responder_(responder),
        copies_(copies),
        has_successor_(has_successor),
        own_origin_(own_origin) {}

  // Takes no new work from now on. The future completes when all that was admitted has been answered.
  Future<> drain();

  // After drain(), whether or not that is complete. With a data directory: lets the work on named objects
  // end, says goodbye, and takes the last checkpoint.
  Future<> stop(Task say_goodbye);

  // Whether the request is left unanswered, so that its client sends it again to the next incarnation.
  bool defers(const IncomingRequest& incoming) const;

  // Whether it must fail instead, since no next incarnation could run it.
  bool refuses(const IncomingRequest& incoming) const {
    return draining_ && incoming.traits.drain == Drain::kDrainStops;
  }

  void on_tick(Time now);
  Time next_tick() const { return quiet_ ? quiet_by_ : kNever; }

 private:
  HostPtr host_;
  const Responder& responder_;
  Copies& copies_;
  bool has_successor_;
  Incarnation own_origin_;
  bool draining_ = false;
  std::optional<Promise<>> drained_;
  std::optional<Promise<>> quiet_;  // no named object is being worked on
  Time quiet_by_ = kNever;
};

}  // namespace tensorhold
