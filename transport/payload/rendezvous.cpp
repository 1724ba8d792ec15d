#include "transport/payload/rendezvous.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace tensorhold {
namespace {

// Each is claimed within a round trip, unless its client has died.
constexpr std::size_t kMaxOffered = 256;

}  // namespace

Offer reach_rendezvous(std::uint64_t name) {
  const auto box = std::make_shared<Descriptor>(DropBox::reach(name));
  if (!*box) return nullptr;
  return [box](RegionId region, const cpu::SharedRegion& memory) {
    return DropBox::drop(*box, region, std::array{memory.file().get()});
  };
}

void Rendezvous::receive() {
  for (std::size_t i = 0; i < kMaxOffered; ++i) {
    std::optional<DropBox::Delivery> delivery = box_.take();
    if (!delivery) return;
    if (delivery->files.size() != 1) continue;
    if (offered_.size() == kMaxOffered) offered_.pop_front();
    offered_.push_back({delivery->label, std::move(delivery->files.front())});
  }
}

std::shared_ptr<Storage> Rendezvous::claim(RegionId region) {
  receive();
  const auto found = std::ranges::find(offered_, region, &Offered::region);
  if (found == offered_.end()) return nullptr;
  std::shared_ptr<Storage> memory = cpu::SharedRegion::adopt(found->file);
  offered_.erase(found);
  return memory;
}

void Rendezvous::sweep() {
  receive();
  offered_.clear();
}

}  // namespace tensorhold
