// Where forks come from, stored once for all the forks of a call site.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold {

struct Label {
  std::string_view file;
  std::uint32_t line = 0;
  std::string_view name;  // if the fork is held for one
};

class CallSites {
 public:
  using Id = std::uint32_t;

  // Each acquire() needs its release().
  Id acquire(const Label& label);
  void release(Id id);

  std::string site(Id id) const;  // file:line
  const std::string& name(Id id) const { return entries_[id].name; }
  std::size_t size() const { return ids_.size(); }

 private:
  struct Entry {
    std::string file;
    std::uint32_t line = 0;
    std::string name;
    std::uint64_t uses = 0;
  };

  const std::string& key_of(const Label& label);

  absl::flat_hash_map<std::string, Id> ids_;
  std::vector<Entry> entries_;
  std::vector<Id> vacant_;
  std::string key_;  // reused
};

}  // namespace tensorhold
