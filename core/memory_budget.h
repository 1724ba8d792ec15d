// An owner's limit on host memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

namespace tensorhold {

// Note [Budget]
// Tensors are allocated in many places, users' functions among them. So the budget belongs to threads: what
// an owner's thread allocates is charged to that owner until it is freed, wherever that happens. What is to
// last must leave an eighth of the limit free, so that a full owner can still be read, trained and emptied.
//
// Thread-safe.
class MemoryBudget {
 public:
  // `relief` frees what is only kept for reuse. It is called before anything is refused.
  MemoryBudget(std::uint64_t limit, std::function<void()> relief)
      : limit_(limit),
        request_ceiling_(limit),
        object_ceiling_(limit - limit / 8),
        relief_(std::move(relief)) {}

  // This thread's budget, or null.
  static const std::shared_ptr<MemoryBudget>& current();

  // A view of this thread's budget that shares its count but refuses nothing below `ceiling`; null if the
  // thread has no budget. It is for work that is known to fit once it is done, and must not fail halfway.
  static std::shared_ptr<MemoryBudget> stretched(std::uint64_t ceiling = ~std::uint64_t{0});

  std::uint64_t limit() const { return limit_; }
  std::uint64_t used() const { return used_->load(std::memory_order_relaxed); }

  bool has_room_for_request(std::uint64_t bytes) const { return fits(bytes, request_ceiling_); }
  bool has_room_for_object(std::uint64_t bytes) const { return fits(bytes, object_ceiling_); }

 private:
  friend class Charge;

  bool fits(std::uint64_t bytes, std::uint64_t ceiling) const;

  const std::uint64_t limit_;
  std::uint64_t request_ceiling_;
  std::uint64_t object_ceiling_;
  const std::function<void()> relief_;
  const std::shared_ptr<std::atomic<std::uint64_t>> used_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

// Call it before allocating what outlasts the request. Throws kResourceExhausted, by this thread's budget.
void require_room_for_object(std::uint64_t bytes);

// Bytes that count against a budget for as long as this lives.
class Charge {
 public:
  Charge() = default;

  // Charges this thread's budget, if it has one. Throws kResourceExhausted, but never for a few kilobytes.
  explicit Charge(std::uint64_t bytes);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { set(0); }

  // Changes the charge without a check, for memory that is already allocated.
  void set(std::uint64_t bytes);
  void give_back(std::uint64_t bytes) { set(bytes_ - std::min(bytes, bytes_)); }
  std::uint64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<MemoryBudget> budget_;
  std::uint64_t bytes_ = 0;
};

// Makes `budget`, which may be null, that of this thread and of those that it starts, within the scope.
class BudgetScope {
 public:
  explicit BudgetScope(std::shared_ptr<MemoryBudget> budget);
  BudgetScope(const BudgetScope&) = delete;
  BudgetScope& operator=(const BudgetScope&) = delete;
  ~BudgetScope();

 private:
  std::shared_ptr<MemoryBudget> outer_;
};

}  // namespace tensorhold
