#include "client/used_gpus.h"

#include "core/fail.h"
#include "rref/holder/requests.h"

namespace tensorhold {

bool UsedGpus::contains(MemberIndex owner, Device gpu) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_owner_.find(owner);
  return found != by_owner_.end() && found->second.contains(gpu.to_string());
}

void UsedGpus::add(MemberIndex owner, Device gpu) {
  const std::lock_guard lock(mutex_);
  by_owner_[owner].insert(gpu.to_string());
}

void UsedGpus::throw_fault(Holder& holder, Time deadline) {
  constexpr Duration kPatience = std::chrono::seconds(1);
  const Duration timeout = std::min(kPatience, until(deadline, holder.requester().now()));
  std::unique_lock lock(mutex_);
  const auto used = by_owner_;
  lock.unlock();

  std::map<MemberIndex, Future<Value>> reports;
  for (const auto& [owner, gpus] : used)
    reports.emplace(owner, start_inspect(holder, owner, "devices", {}, timeout));
  for (const auto& [owner, report] : reports) {
    report.wait_for(kForever);
    if (report.error() != nullptr) continue;
    for (const Value& gpu : report.get().as<List>()) {
      const auto* fault = gpu.at("error").get_if<std::string>();
      const std::lock_guard erasing(mutex_);
      if (fault == nullptr || by_owner_[owner].erase(gpu.at("device").as<std::string>()) == 0) continue;
      const std::string& name = holder.map().name_of(owner);
      throw unavailable("on {}: {}", name, *fault).at(name, Outcome::kUnknown);
    }
  }
}

}  // namespace tensorhold
