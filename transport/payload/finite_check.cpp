#include "transport/payload/finite_check.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "transport/bounds.h"

namespace tensorhold {

std::size_t FiniteCheck::add(Payload share) {
  shares_.emplace_back(std::move(share));
  return shares_.size() - 1;
}

void FiniteCheck::pass(std::size_t share, std::uint64_t offset, std::size_t size, std::span<std::byte> to) {
  Share& own = shares_.at(share);
  const std::uint64_t end = offset + size;
  if (end > own.checked) {
    note(own, end, to.empty() ? own.payload.is_finite(offset, size) : own.payload.read_finite(offset, to));
  } else if (!to.empty()) {
    own.payload.read(offset, to);
  }
  if (end == own.payload.bytes()) {
    for (Share& other : shares_) check_rest(other);
  }
  if (failed_) throw invalid_argument("a gradient is not finite");
}

void FiniteCheck::note(Share& share, std::uint64_t end, bool finite) {
  if (!finite) failed_ = true;
  std::uint64_t known = share.checked;
  while (finite && known < end && !share.checked.compare_exchange_weak(known, end)) {
  }
}

// In pieces, so that it skips what the share's own request checks meanwhile.
void FiniteCheck::check_rest(Share& share) {
  const std::uint64_t bytes = share.payload.bytes();
  for (std::uint64_t offset = share.checked; offset < bytes && !failed_; offset = share.checked) {
    const std::size_t size = std::min<std::uint64_t>(FlowLimits().chunk_bytes, bytes - offset);
    note(share, offset + size, share.payload.is_finite(offset, size));
  }
}

}  // namespace tensorhold
