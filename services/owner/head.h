// A partition on the owner that clients talk to: its state, and the services that decide how that changes.
#pragma once

#include "services/catalog/catalog.h"
#include "services/catalog/installer.h"
#include "services/checkpoint/backups.h"
#include "services/checkpoint/checkpoints.h"
#include "services/checkpoint/imports.h"
#include "services/checkpoint/object_states.h"
#include "services/checkpoint/recovery.h"
#include "services/owner/routing.h"
#include "services/publications/publications.h"
#include "transport/serving/responder.h"

namespace tensorhold {

// Confined to the loop.
class Head {
 public:
  struct Config {
    PartitionId id = 0;
    Checkpoints::Config checkpoints;
    LogSink log;
    Catalog::MayCreate may_create;
    Partition::Listener listener;
  };

  // It starts with the objects of `recovered`, which it takes.
  Head(const HostPtr& host, Config config, References& references, Recovered& recovered);

  template <ServedByOneOf<Sets, Tables, Catalog, Installer, Publications, Checkpoints, Backups, ObjectStates,
                          Imports>
                Op>
  Future<Answer> serve(const IncomingPtr& incoming, const Op& operation) {
    return route(references_, incoming, operation, sets_, tables_, catalog_, installer_, publications_,
                 checkpoints_, backups_, states_, imports_);
  }

  void on_lease_start(const std::shared_ptr<const ClientInfo>& client) { sets_.on_lease_start(client); }
  void on_lease_end(LeaseId lease, LeaseEnd reason);
  void on_tick(Time now);
  Time next_tick() const;

  // From now on, time changes nothing. See Note [A still owner].
  void halt();

  const Partition& partition() const { return partition_; }
  const TrainingStats& training() const { return sets_.stats(); }
  Checkpoints& checkpoints() { return checkpoints_; }
  const Checkpoints& checkpoints() const { return checkpoints_; }

  // Whether it has no object and no name, and nothing is under way.
  bool empty() const;

 private:
  References& references_;
  Partition partition_;
  Sets sets_;
  Tables tables_;
  Catalog catalog_;
  Publications publications_;
  Installer installer_;
  Checkpoints checkpoints_;
  Backups backups_;
  ObjectStates states_;
  Imports imports_;
};

}  // namespace tensorhold
