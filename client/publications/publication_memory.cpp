#include "client/publications/publication_memory.h"

#include <algorithm>
#include <vector>

namespace tensorhold {

PublicationMemory::Seen& PublicationMemory::seen_of(const std::string& name) {
  constexpr std::size_t kMostNames = 65'536;
  if (seen_.size() >= kMostNames && !seen_.contains(name)) seen_.erase(seen_.begin());
  return seen_[name];
}

void PublicationMemory::note_published(const std::string& name, std::int64_t number) {
  const std::lock_guard lock(mutex_);
  Seen& seen = seen_of(name);
  seen.highest = std::max(seen.highest, number);
}

void PublicationMemory::note_read(const std::string& name, std::int64_t number, std::uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  Seen& seen = seen_of(name);
  seen = {std::max(seen.highest, number), seen.epoch == epoch ? std::max(seen.read, number) : number, epoch};
}

std::int64_t PublicationMemory::highest(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = seen_.find(name);
  return found != seen_.end() ? found->second.highest : 0;
}

std::uint64_t PublicationMemory::epoch_of(const std::string& name, std::int64_t number) const {
  const std::lock_guard lock(mutex_);
  const auto found = seen_.find(name);
  return found != seen_.end() && found->second.read >= number ? found->second.epoch : 0;
}

void PublicationMemory::add_call(const std::string& name, int rank, bool is_alone, const Future<>& over) {
  const std::pair key(name, rank);
  {
    const std::lock_guard lock(mutex_);
    calls_.insert_or_assign(key, Unfinished{over, is_alone});
  }
  over.on_done([self = shared_from_this(), key](const Future<>&) {
    const std::lock_guard lock(self->mutex_);
    const auto last = self->calls_.find(key);
    if (last != self->calls_.end() && last->second.over.done()) self->calls_.erase(last);
  });
}

Future<> PublicationMemory::last_of(const std::string& name, int rank) const {
  const std::lock_guard lock(mutex_);
  const auto last = calls_.find({name, rank});
  return last != calls_.end() ? last->second.over : ready_future();
}

Future<> PublicationMemory::calls_alone(const std::optional<std::string>& name) const {
  std::vector<Future<>> awaited;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, call] : calls_) {
    if (call.is_alone && (!name || key.first == *name)) awaited.push_back(call.over);
  }
  return when_all(awaited);
}

}  // namespace tensorhold
