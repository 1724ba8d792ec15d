#include "rref/owner/call_sites.h"

#include <array>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

const std::string& CallSites::key_of(const Label& label) {
  const std::array<std::uint32_t, 2> numbers = {label.line, static_cast<std::uint32_t>(label.file.size())};
  key_.assign(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  return key_.append(label.file).append(label.name);
}

CallSites::Id CallSites::acquire(const Label& label) {
  constexpr std::size_t kLongestFile = 512;  // a longer path keeps its end, which says most
  const Label kept{label.file.substr(label.file.size() - std::min(label.file.size(), kLongestFile)),
                   label.line, label.name.substr(0, kMaxNameBytes)};
  const auto [found, is_new] = ids_.try_emplace(key_of(kept));
  if (is_new) {
    if (vacant_.empty()) {
      vacant_.push_back(static_cast<Id>(entries_.size()));
      entries_.emplace_back();
    }
    found->second = vacant_.back();
    vacant_.pop_back();
    entries_[found->second] = {std::string(kept.file), kept.line, std::string(kept.name)};
  }
  ++entries_[found->second].uses;
  return found->second;
}

void CallSites::release(Id id) {
  Entry& entry = entries_[id];
  if (--entry.uses > 0) return;
  ids_.erase(key_of({entry.file, entry.line, entry.name}));
  entry = {};
  vacant_.push_back(id);
}

std::string CallSites::site(Id id) const {
  const Entry& entry = entries_[id];
  return entry.file.empty() ? "(unknown)" : fmt::format("{}:{}", entry.file, entry.line);
}

}  // namespace tensorhold
