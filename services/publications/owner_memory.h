// What a partition's publications need to know of the memory of their whole owner.
#pragma once

#include <functional>

#include "protocol/ids.h"
#include "tensorhold/error.h"
#include "transport/payload/payload.h"

namespace tensorhold {

struct OwnerMemory {
  // How many more bytes the owner's copies take, if each is to have `bytes` of the version.
  std::function<std::uint64_t(const ObjectKey& version, std::uint64_t bytes)> lacking;

  // As Responder's.
  std::function<void(const std::function<bool(const Payload&)>& is_doomed, const Error& why)>
      break_off_replies;
};

}  // namespace tensorhold
