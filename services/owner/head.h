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
    Checkpoints::Config checkpoints;
    LogSink log;
    Catalog::MayCreate may_create;
    std::shared_ptr<Executor> journal_thread;
  };

  Head(const HostPtr& host, Config config, References& references, Recovered recovered);

  template <ServedByOneOf<Sets, Tables, Ballots, Catalog, Installer, Publications, Checkpoints, Backups,
                          ObjectStates, Imports>
                Op>
  Future<Answer> serve(const IncomingPtr& incoming, const Op& operation) {
    const auto pass = [this, &operation](const IncomingPtr& request) {
      sessions_.on_call(request->call());
      return route(references_, request, operation, sets_, tables_, ballots_, catalog_, installer_,
                   publications_, checkpoints_, backups_, states_, imports_);
    };
    if (!partition_.gate().stops(*incoming)) return pass(incoming);
    return partition_.gate().keep_back(incoming, std::bind_front(pass, incoming));
  }

  // For a write that may have run before a restart: its answer if it has. A request on a set is served all
  // the same, as one that `has_written`. See Note [Sessions].
  std::optional<Answer> recall(IncomingRequest& resent) const;

  // What became of such a write, if it has failed here before it could start.
  Outcome outcome_of(const IncomingRequest& resent) const;

  void on_lease_start(const std::shared_ptr<const ClientInfo>& client);
  void on_lease_end(const ClientInfo& client, LeaseEnd reason);
  void on_tick(Time now);
  Time next_tick() const;

  // From now on, time changes nothing. See Note [A still owner].
  void halt();

  const Partition& partition() const { return partition_; }
  const TrainingStats& training() const { return sets_.stats(); }
  JournalStats journal_stats() const;
  JournalSyncer& syncer() { return syncer_; }
  Checkpoints& checkpoints() { return checkpoints_; }
  const Checkpoints& checkpoints() const { return checkpoints_; }

  // Whether it has no object and no name, and nothing is under way.
  bool empty() const;

 private:
  void take_over();

  References& references_;
  const Recovered recovered_;
  Partition& partition_ = *recovered_.partition;
  SessionKeeper sessions_;
  JournalSyncer syncer_;
  Tables tables_;
  Ballots ballots_;
  Follower follower_;
  Sets sets_;
  Catalog catalog_;
  Publications publications_;
  Installer installer_;
  Cuts cuts_;
  Checkpoints checkpoints_;
  Backups backups_;
  ObjectStates states_;
  Imports imports_;
};

}  // namespace tensorhold
