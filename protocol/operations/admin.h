// Reports, counters, traces and leases. admin.capnp documents each.
#pragma once

#include <cstdint>
#include <string>

#include "protocol/traits.h"
#include "protocol/wire_value.h"
#include "tensorhold/time.h"

namespace tensorhold::op {

struct Inspect {
  std::string topic;
  WireValue arguments;
  bool of_partition = false;

  Traits traits() const {
    const Scope scope = of_partition ? kToPartition : kToProcess;
    return {"inspect", topic, kReader, scope, kReads, kRetryAlways, kDrainStops, kStateless, kCopied};
  }
};

struct Revoke {
  std::string holder;

  Traits traits() const {
    return {"revoke", holder, kAdmin, kToProcess, kWrites, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct RecordSpans {
  Duration span{};

  static Traits traits() {
    return {"record", "", kAdmin, kToProcess, kReads, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct CountRejectedPush {
  enum class Reason : std::uint8_t { kNotFinite, kMalformed };
  Reason reason = Reason::kMalformed;

  static Traits traits() {
    return {"reject", "", kWorker, kToProcess, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

using AdminFamily = Family<Inspect, Revoke, RecordSpans, CountRejectedPush>;

}  // namespace tensorhold::op
