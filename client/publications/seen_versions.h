// The highest version of each publication that a client has made or read. With it, the client's next one
// is news to waiting readers even if the name was dropped, or its home restarted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace tensorhold {

// Thread-safe.
class SeenVersions {
 public:
  // 0 if there is none.
  std::int64_t of(const std::string& name) const {
    const std::lock_guard lock(mutex_);
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : 0;
  }

  void note(const std::string& name, std::int64_t version) {
    const std::lock_guard lock(mutex_);
    if (by_name_.size() >= kMaxNames && !by_name_.contains(name)) by_name_.erase(by_name_.begin());
    std::int64_t& highest = by_name_[name];
    highest = std::max(highest, version);
  }

 private:
  static constexpr std::size_t kMaxNames = 65'536;

  mutable std::mutex mutex_;
  std::map<std::string, std::int64_t> by_name_;
};

}  // namespace tensorhold
