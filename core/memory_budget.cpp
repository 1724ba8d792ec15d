#include "core/memory_budget.h"

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// Charges up to this size always succeed, so that a full owner can still send reports and errors. The limits
// on requests in flight bound their number.
constexpr std::uint64_t kAlwaysGranted = std::uint64_t{16} << 10;

Error no_room(const MemoryBudget& budget, std::uint64_t bytes, const char* rule) {
  return resource_exhausted(
      "there is no room for {} more: the owner uses {} of its {}{}; drop something, give tables a max_rows, "
      "or raise --max-memory",
      human_bytes(bytes), human_bytes(budget.used()), human_bytes(budget.limit()), rule);
}

}  // namespace

const std::shared_ptr<MemoryBudget>& MemoryBudget::current() { return ThreadState::current().budget; }

std::shared_ptr<MemoryBudget> MemoryBudget::stretched(std::uint64_t ceiling) {
  if (!current()) return nullptr;
  auto budget = std::make_shared<MemoryBudget>(*current());
  budget->request_ceiling_ = std::max(budget->request_ceiling_, ceiling);
  budget->object_ceiling_ = std::max(budget->object_ceiling_, ceiling);
  return budget;
}

bool MemoryBudget::fits(std::uint64_t bytes, std::uint64_t ceiling) const {
  if (bytes > ceiling) return false;
  if (used() > ceiling - bytes && relief_) relief_();
  return used() <= ceiling - bytes;
}

void require_room_for_object(std::uint64_t bytes) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  if (budget && !budget->has_room_for_object(bytes)) {
    throw no_room(*budget, bytes, ", and keeps an eighth for requests");
  }
}

Charge::Charge(std::uint64_t bytes) : budget_(MemoryBudget::current()) {
  if (!budget_) return;
  const bool small = bytes <= kAlwaysGranted;
  if (!small && !budget_->has_room_for_request(bytes)) throw no_room(*budget_, bytes, "");
  // Another thread may have taken the room since.
  if (budget_->used_->fetch_add(bytes, std::memory_order_relaxed) + bytes > budget_->request_ceiling_ &&
      !small) {
    *budget_->used_ -= bytes;
    throw no_room(*budget_, bytes, "");
  }
  bytes_ = bytes;
}

void Charge::set(std::uint64_t bytes) {
  if (bytes == bytes_) return;
  if (!budget_) budget_ = MemoryBudget::current();
  if (budget_) budget_->used_->fetch_add(bytes - std::exchange(bytes_, bytes), std::memory_order_relaxed);
}

BudgetScope::BudgetScope(std::shared_ptr<MemoryBudget> budget)
    : outer_(std::exchange(ThreadState::current().budget, std::move(budget))) {}

BudgetScope::~BudgetScope() { ThreadState::current().budget = std::move(outer_); }

}  // namespace tensorhold
