// Operations on objects that are held by reference. references.capnp documents each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/traits.h"
#include "protocol/wire_value.h"
#include "tensorhold/time.h"

namespace tensorhold::op {

struct Put {
  WireValue value;
  Device device;

  static Traits traits() {
    return {"put", "", kWorker, kToProcess, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct Fetch {
  WireRef ref;
  bool type_only = false;

  static Traits traits() {
    return {"fetch", "", kReader, kToProcess, kReads, kRetryIfNotRun, kDrainAllows, kStateless, kCopied};
  }
};

struct Fork {
  WireRef ref;
  std::string name;

  Traits traits() const {
    return {"fork", name, kReader, kToProcess, kChanges, kRetryAlways, kDrainAllows, kStateless, kCopied};
  }
};

struct Drop {
  std::vector<ForkId> forks;

  static Traits traits() {
    return {"drop", "", kReader, kToProcess, kChanges, kRetryIfNotRun, kDrainAllows, kStateless, kCopied};
  }
};

struct Share {
  WireRef ref;
  Duration ttl{};
  std::uint32_t uses = 0;

  static Traits traits() {
    return {"share", "", kReader, kToProcess, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct Adopt {
  std::uint64_t ticket = 0;
  Incarnation incarnation = 0;

  static Traits traits() {
    return {"adopt", "", kReader, kToProcess, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

using ReferenceFamily = Family<Put, Fetch, Fork, Drop, Share, Adopt>;

}  // namespace tensorhold::op
