// A partition on the owner that clients talk to: the services that decide how that changes.
#pragma once

#include "services/catalog/catalog.h"
#include "services/catalog/installer.h"
#include "services/checkpoint/backups.h"
#include "services/checkpoint/checkpoints.h"
#include "services/checkpoint/imports.h"
#include "services/checkpoint/object_states.h"
#include "services/head/barriers.h"
#include "services/head/routing.h"
#include "services/publications/publications.h"
#include "services/references/bindings.h"
#include "transport/serving/responder.h"

namespace tensorhold {

// Confined to the loop.
class Head {
 public:
  struct Config {
    LogSink log;
    Catalog::MayCreate may_create;
    OwnerMemory memory;
    Follower::Settle settle;
    std::function<Future<>()> share_tags;
    std::uint64_t tenure = 0;            // the epoch in which it took over
    std::vector<std::uint64_t> tenures;  // as Ballots takes them
  };

  Head(Partition& partition, Checkpoints& checkpoints, References& references, TrainingStats& stats,
       Config config);

  template <ServedByOneOf<Sets, Tables, Ballots, Catalog, Installer, Bindings, Publications, Checkpoints,
                          Backups, ObjectStates, Imports, Barriers>
                Op>
  Future<Answer> serve(const IncomingPtr& incoming, const Op& operation) {
    const auto pass = [this, &operation](const IncomingPtr& request) {
      sessions_.on_call(request->call());
      if constexpr (ServedByOneOf<Op, Backups, ObjectStates, Imports>) note_step(request);
      return route(references_, request, operation, sets_, tables_, ballots_, catalog_, installer_, bindings_,
                   publications_, checkpoints_, backups_, states_, imports_, barriers_);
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

  // What another head could not carry on: a backup, a load or an import; and names that hold references.
  bool is_busy() const;
  bool has_bound_names() const;

  // Whether it has no object and no name, and nothing is under way.
  bool empty() const;

 private:
  void take_over();
  void note_step(const IncomingPtr& request);

  References& references_;
  Partition& partition_;
  Checkpoints& checkpoints_;
  SessionKeeper sessions_;
  Tables tables_;
  Ballots ballots_;
  Follower follower_;
  Sets sets_;
  Catalog catalog_;
  Bindings bindings_;
  Publications publications_;
  Installer installer_;
  Cuts cuts_;
  Backups backups_;
  ObjectStates states_;
  Imports imports_;
  Barriers barriers_{partition_};
  std::vector<std::weak_ptr<IncomingRequest>>
      steps_;  // of backups, loads and imports, until they are answered
};

}  // namespace tensorhold
