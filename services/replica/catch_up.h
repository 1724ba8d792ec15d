// A tail's side of a catch-up: it makes a newcomer that can be appended to the chain.
#pragma once

#include "services/checkpoint/capture.h"
#include "services/replica/downlink.h"

namespace tensorhold {

// Note [Catching up]
// The tail captures its state between two parcels, as for a checkpoint, and sends it page by page. The later
// parcels stay in its log, and follow. Meanwhile the newcomer takes its first checkpoint, and then gets the
// tagged ones.
//
// Training goes on, at up to half the rate at which the newcomer takes bytes. So the backlog stays below half
// the partition's size, and shrinks once the pages are through. When little is left, the tail confirms no
// more than the newcomer has. As soon as the newcomer has all that was confirmed before, it may be appended.
//
// Confined to the loop.
class CatchUp {
 public:
  struct Tail {
    Copy& copy;
    const ParcelLog& log;
    std::function<std::uint64_t()> last_applied;  // parcel, while the partition is at rest
    std::function<Future<>(NextCopy)> send_tags;
    Task on_news;
  };

  CatchUp(const ReplicaMeans& means, Tail tail, NextCopy to, std::uint32_t attempt);

  const NextCopy& to() const { return to_; }
  bool takes_tags() const { return takes_tags_; }
  bool was_invited() const { return was_invited_; }
  const Error* failure() const;

  // Sends what it can, and gives the last parcel that the tail may confirm, which has confirmed so many.
  std::uint64_t advance(std::uint64_t confirmed);

  // The last parcel that the log may forget.
  std::uint64_t delivered() const { return downlink_ ? downlink_->confirmed() : start_.value_or(kAll); }

  bool is_ready(std::uint64_t confirmed) const;

  void on_tick(Time now);
  Time next_tick() const;

 private:
  static constexpr std::uint64_t kAll = ~std::uint64_t{0};

  Future<> run(std::uint32_t attempt);
  Future<Payload> cut(std::uint32_t attempt);
  Future<> send_pages();

  const ReplicaMeans& means_;
  const Tail tail_;
  const NextCopy to_;
  TaskScope scope_;
  const std::shared_ptr<Executor> loop_;
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
  std::shared_ptr<Capture> capture_;
  std::shared_ptr<Downlink> downlink_;
  std::optional<std::uint64_t> start_;  // the last parcel that the pages reflect
  std::uint64_t start_weight_ = 0;
  std::uint64_t page_bytes_ = 0;  // that the newcomer has taken
  bool was_invited_ = false;
  bool takes_tags_ = false;
  bool is_awaited_ = false;
  Future<> ran_ = ready_future();
};

}  // namespace tensorhold
