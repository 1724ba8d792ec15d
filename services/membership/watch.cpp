#include "services/membership/watch.h"

namespace tensorhold {
namespace {

constexpr Duration kTimeToConnect = std::chrono::seconds(1);
constexpr Duration kPatienceOfTheIsolated = std::chrono::seconds(2);

}  // namespace

void Watch::on_layout(const Layout& layout) {
  peers_.resize(layout.owners.size());
  for (MemberIndex owner = 0; owner < peers_.size(); ++owner) {
    Peer& peer = peers_[owner];
    if (peer.incarnation != layout.owners[owner].incarnation)
      peer = {.incarnation = layout.owners[owner].incarnation,
              .unheard = -kTimeToConnect,
              .useless = -kTimeToConnect};
    peer.is_up = layout.owners[owner].is_up();
    if (peer.is_up) peer.down_for = {};
  }
}

void Watch::on_heartbeat(const Heartbeat& beat) {
  if (beat.from >= peers_.size() || beat.incarnation != peers_[beat.from].incarnation) return;
  Peer& peer = peers_[beat.from];
  peer.version = beat.version;
  peer.unheard = {};
  if (beat.hears_you) peer.useless = {};
}

// Time in which this owner did not run is not its peers' fault: their heartbeats lie unread.
void Watch::on_tick(Time now) {
  const Duration elapsed = std::min(now - std::exchange(last_tick_, now), 2 * kHeartbeatPeriod);
  int up = 0;
  int quiet = 0;
  for (MemberIndex owner = 0; owner < peers_.size(); ++owner) {
    Peer& peer = peers_[owner];
    if (owner == self_) continue;
    peer.unheard += elapsed;
    peer.useless += elapsed;
    if (!peer.is_up) peer.down_for += elapsed;
    up += int{peer.is_up};
    quiet += int{peer.is_up && peer.useless >= kPatience / 2};
  }
  is_isolated_ = up > 1 && quiet == up;
}

bool Watch::suspects(MemberIndex owner) const {
  return peers_[owner].useless >= kPatience + (is_isolated_ ? kPatienceOfTheIsolated : Duration::zero());
}

}  // namespace tensorhold
