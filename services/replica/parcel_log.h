// The parcels that a copy keeps until the next copies have them.
#pragma once

#include <algorithm>
#include <deque>

#include "transport/payload/payload.h"

namespace tensorhold {

// A head numbers its parcels, and a new head goes on from the last that it has. The numbers are not stored.
class ParcelLog {
 public:
  explicit ParcelLog(std::uint64_t last = 0) : forgotten_(last) {}

  std::uint64_t last() const { return forgotten_ + kept_.size(); }
  const Payload& at(std::uint64_t number) const { return kept_.at(number - forgotten_ - 1).parcel; }

  void add(Payload parcel) {
    const std::uint64_t weight = weight_up_to(last()) + std::max(parcel.bytes(), kLeastWeight);
    kept_.push_back({std::move(parcel), weight});
  }

  void forget_up_to(std::uint64_t number) {
    for (; forgotten_ < number; ++forgotten_) {
      forgotten_weight_ = kept_.front().weight;
      kept_.pop_front();
    }
  }

  // Roughly the work that the parcels so far are, in bytes. No later one than `number` is forgotten.
  std::uint64_t weight_up_to(std::uint64_t number) const {
    return number == forgotten_ ? forgotten_weight_ : kept_.at(number - forgotten_ - 1).weight;
  }

  // The last one up to which that is at most `weight`, or the last that is forgotten.
  std::uint64_t last_within(std::uint64_t weight) const {
    return forgotten_ + static_cast<std::uint64_t>(
                            std::ranges::upper_bound(kept_, weight, {}, &Kept::weight) - kept_.begin());
  }

 private:
  static constexpr std::uint64_t kLeastWeight = 4096;

  struct Kept {
    Payload parcel;
    std::uint64_t weight = 0;
  };

  std::deque<Kept> kept_;
  std::uint64_t forgotten_;
  std::uint64_t forgotten_weight_ = 0;
};

}  // namespace tensorhold
