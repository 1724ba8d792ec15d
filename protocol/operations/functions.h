// Calls of an owner's functions and of its objects' methods, and barriers. See functions.capnp.
#pragma once

#include <optional>
#include <string>

#include "protocol/traits.h"
#include "protocol/wire_value.h"

namespace tensorhold::op {

struct Call {
  std::string function;
  std::optional<WireRef> target;
  WireValue arguments;
  bool keep_result = false;

  Traits traits() const {
    const char* const method = keep_result ? "remote" : "call";
    return {method,         function,    kWorker,    kToProcess, kRunsFunction,
            kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

struct Barrier {
  std::string name;
  std::uint32_t parties = 0;

  Traits traits() const {
    return {"barrier",       name,        kWorker,    kToPartition, kRunsFunction,
            kRetryInSession, kDrainStops, kStateless, kCopied};
  }
};

using FunctionFamily = Family<Call, Barrier>;

}  // namespace tensorhold::op
