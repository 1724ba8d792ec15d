#include "tensor/gpu/stream_pool.h"

#include <algorithm>

namespace tensorhold {

Stream StreamPool::shared(unsigned turn) { return made(shared_[turn % kSharedStreams]); }

Stream StreamPool::lane(Purpose purpose, Stream origin) {
  return made(slot_for(lanes_[static_cast<std::size_t>(purpose)], origin));
}

// When all lanes are taken, `origin` gets the one that was used longest ago.
StreamPool::Slot& StreamPool::slot_for(Lanes& lanes, Stream origin) {
  const std::lock_guard lock(mutex_);
  std::vector<Lane>& used = lanes.by_use;
  auto lane = std::ranges::find(used, origin.native(), &Lane::origin);
  if (lane == used.end()) {
    lane = used.size() < kLanes ? used.insert(used.end(), Lane{nullptr, &lanes.slots[used.size()]})
                                : used.begin();
  }
  lane->origin = origin.native();
  std::rotate(lane, lane + 1, used.end());
  return *used.back().slot;
}

Stream StreamPool::made(Slot& slot) {
  const std::lock_guard lock(slot.mutex);
  if (slot.stream == nullptr) slot.stream = backend_.create_stream();
  return Stream::wrap(device_, slot.stream);
}

}  // namespace tensorhold
