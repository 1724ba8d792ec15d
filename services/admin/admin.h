// Serves what operators ask of an owner's process: reports, metrics, and the end of a lease.
#pragma once

#include <functional>
#include <memory>

#include "rref/owner/holdings_scan.h"
#include "services/admin/keyring.h"
#include "services/admin/request_counts.h"
#include "services/functions/calls.h"
#include "services/head/copies.h"

namespace tensorhold {

// What reports are about. All of it outlives the Admin that is given it.
struct OwnerParts {
  HostPtr host;
  Responder& responder;
  Responder::Effects& effects;  // the dispatcher applies them when it answers
  References& references;
  const Calls& calls;
  Copies& copies;
  const TrainingStats& training;
  const RequestCounts& counts;
  std::shared_ptr<const Keyring> keyring;
  std::optional<std::string> data_dir;
  Duration leak_after{};
  int threads = 0;
  std::function<bool(const Route&)> is_in_shared_memory;
  Time started = host->now();
  double started_unix_seconds = unix_seconds();
};

// Confined to the loop.
class Admin {
 public:
  explicit Admin(OwnerParts owner) : owner_(std::move(owner)) {}

  Future<Value> serve(IncomingPtr incoming, const op::Inspect& inspect);
  Answer serve(const IncomingPtr& incoming, const op::Revoke& revoke);

  // The numbers of this instant. Who holds what is counted from now on, and the next scrape has the result,
  // unless there are so few forks that this scrape has.
  MetricsSnapshot scrape();

  void on_tick(Time now) { holdings_.step(owner_.references.table(), owner_.leak_after, now); }
  Time next_tick() const { return holdings_.under_way() ? Time::min() : kNever; }

 private:
  const OwnerParts owner_;
  HoldingsScan holdings_;
};

}  // namespace tensorhold
