// Operations that name, create, tune and drop objects. catalog.capnp documents each.
#pragma once

#include <string>
#include <vector>

#include "protocol/specs/object_spec.h"
#include "protocol/traits.h"

namespace tensorhold::op {

struct Bind {
  std::string name;
  WireRef ref;

  Traits traits() const {
    return {"bind", name, kWorker, kToPartition, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct Lookup {
  std::string name;

  Traits traits() const {
    return {"lookup", name, kReader, kToPartition, kReads, kRetryAlways, kDrainStops, kStateless, kCopied};
  }
};

struct Open {
  std::string name;
  bool claim = false;
  bool table = false;

  Traits traits() const {
    const Effect effect = claim ? kChanges : kReads;
    return {"open", name, kReader, kToPartition, effect, kRetryAlways, kDrainStops, kBringsNews, kCopied};
  }
};

struct CreateShard {
  ObjectKey set;
  SetSpec spec;
  HistoryId home_history = 0;

  Traits traits() const {
    return {"write",         set.name,    kWorker,    kToPartition, kChanges,
            kRetryInSession, kDrainStops, kUsesState, kCopied};
  }
};

struct Commit {
  ObjectKey set;
  std::vector<Incarnation> incarnations;

  Traits traits() const {
    return {"commit",        set.name,    kWorker,    kToPartition, kChanges,
            kRetryInSession, kDrainStops, kUsesState, kCopied};
  }
};

struct Unname {
  std::string name;

  Traits traits() const {
    // Permissions also lets a worker end a name that is bound to a reference.
    return {"unname",        name,        kAdmin,     kToPartition, kChanges,
            kRetryInSession, kDrainStops, kUsesState, kCopied};
  }
};

struct ListGenerations {
  std::string name;
  HistoryId home_history = 0;

  Traits traits() const {
    return {"survey", name, kReader, kToPartition, kReads, kRetryAlways, kDrainStops, kStateless, kCopied};
  }
};

struct Remove {
  ObjectKey set;

  Traits traits() const {
    // Permissions also lets a worker remove a shard that was never committed.
    return {"remove",           set.name,    kAdmin,     kToPartition, kChanges,
            kRetryAfterRestart, kDrainStops, kUsesState, kCopied};
  }
};

struct Configure {
  ObjectKey set;
  Optimizer::Settings changes;

  Traits traits() const {
    return {"configure",     set.name,    kWorker,     kToPartition, kChanges,
            kRetryInSession, kDrainStops, kBringsNews, kCopied};
  }
};

using CatalogFamily =
    Family<Bind, Lookup, Open, CreateShard, Commit, Unname, ListGenerations, Remove, Configure>;

}  // namespace tensorhold::op
