#include "client/used_gpus.h"

#include "client/admin/inspection.h"
#include "core/fail.h"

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

  std::map<MemberIndex, PendingReport<report::DevicesQuery>> asked;
  for (const auto& [owner, gpus] : used)
    asked.emplace(owner, ask_for_report(holder, owner, report::DevicesQuery(), timeout));
  for (const auto& [owner, pending] : asked) {
    pending.reply.wait_for(kForever);
    if (pending.reply.error() != nullptr) continue;
    for (const report::Gpu& gpu : pending.get()) {
      const std::lock_guard erasing(mutex_);
      if (!gpu.error || by_owner_[owner].erase(gpu.device) == 0) continue;
      const std::string& name = holder.map().name_of(owner);
      throw unavailable("on {}: {}", name, *gpu.error).at(name, Outcome::kUnknown);
    }
  }
}

}  // namespace tensorhold
