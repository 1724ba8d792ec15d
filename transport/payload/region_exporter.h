// A client's side of shared memory, under one lease.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "transport/payload/rendezvous.h"
#include "transport/payload/ring.h"
#include "transport/payload/shared_arrays.h"
#include "transport/session/handling.h"

namespace tensorhold {

// Note [Shared memory]
// Only the bytes of a chunk change their way; numbers, order, acknowledgements and resending stay as they
// are.
//   - The caller's own memory is staged in a ring, in place of a frame.
//   - A chunk of an array from empty() is named where it lies, and a reply is written straight into such
//   arrays.
//   - A push that is all in such arrays is lent whole, and the optimizer reads it there.
// Every region is the client's, so an owner never holds one that a former holder can see, and the kernel
// frees it when both have let go or died. Whatever cannot be shared, for any reason, goes in frames.
//
// It reaches the world only through `reach`.
class RegionExporter {
 public:
  using Reach = std::function<Offer(std::uint64_t rendezvous)>;
  using Arrays = std::vector<std::shared_ptr<SharedArray>>;

  // Unless it `shares_arrays`, all goes through the ring.
  RegionExporter(Reach reach, std::uint64_t rendezvous, const FlowLimits& limits, bool shares_arrays = true)
      : reach_(std::move(reach)), rendezvous_(rendezvous), limits_(limits), shares_arrays_(shares_arrays) {}

  // For a request that is about to go: fills in its places, and adds the arrays that the owner will use to
  // `exposed`. False while the owner has yet to answer a notice.
  bool prepare(Request& request, Lending lending, const Payload& payload, const Payload* sink,
               Arrays& exposed, Time now);

  // So that the rest of a large reply can come through the ring.
  void on_reply(const Reply& reply, Time now);

  // Where the owner finds a chunk: in its array, or in the ring's next slot. Empty if it goes in a frame.
  std::optional<Place> place_chunk(const Payload& payload, std::uint64_t offset, std::size_t size) const;
  void on_sent(const Place& place);

  bool has_ring() const { return ring_.has_value(); }

  // The ring's memory, if the place is in the ring, or else null.
  std::shared_ptr<Storage> ring_at(const Place& place) const;

  void on_notice(const Sharing& notice);
  bool has_notice() const { return !notices_.empty(); }
  Sharing take_notice();

  // Has the owner let go of the regions whose arrays are gone.
  void sweep();

 private:
  enum class State : std::uint8_t { kAsked, kAttached, kRefused };
  struct Loan {
    RegionId region = 0;
    State state = State::kRefused;
  };
  using Region = std::weak_ptr<cpu::SharedRegion>;

  void ask_for_ring(Time now);
  State attach(const std::shared_ptr<cpu::SharedRegion>& region);
  std::optional<Place> place_of(std::span<const std::byte> bytes) const;
  std::vector<Place> places_of(const Payload& payload) const;

  Reach reach_;
  std::uint64_t rendezvous_;
  FlowLimits limits_;
  bool shares_arrays_;
  Offer offer_;
  Time next_attempt_{};  // at a ring; kNever once there is one, or cannot be

  std::shared_ptr<cpu::SharedRegion> ring_memory_;
  Loan ring_loan_;
  std::optional<Ring> ring_;
  std::map<Region, Loan, std::owner_less<>> loans_;
  std::deque<Sharing> notices_;
};

}  // namespace tensorhold
