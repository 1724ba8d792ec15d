// How a region gets from a client to an owner: through a DropBox, with the region's number for its label. Who
// may use which region is said under a lease.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "core/io/descriptor.h"
#include "tensor/cpu/shared_region.h"
#include "transport/link/shm/drop_box.h"
#include "transport/message.h"

namespace tensorhold {

// Never waits. False if the owner cannot take it now.
using Offer = std::function<bool(RegionId, const cpu::SharedRegion&)>;

// Null if there is no such owner on this host.
Offer reach_rendezvous(std::uint64_t name);

// An owner's end: a Rendezvous, or a simulation. One thread at a time.
class RegionSource {
 public:
  virtual ~RegionSource() = default;

  virtual std::uint64_t name() const = 0;  // 0 if nobody can reach it

  // Null if no such region was offered, or it is not sound.
  virtual std::shared_ptr<Storage> claim(RegionId region) = 0;

  // Lets go of all that is not claimed. A client that still wanted its region gets a refusal.
  virtual void sweep() = 0;
};

class Rendezvous final : public RegionSource {
 public:
  std::uint64_t name() const override { return box_.name(); }
  std::shared_ptr<Storage> claim(RegionId region) override;
  void sweep() override;

 private:
  struct Offered {
    RegionId region = 0;
    Descriptor file;
  };

  void receive();

  DropBox box_;
  std::deque<Offered> offered_;
};

}  // namespace tensorhold
