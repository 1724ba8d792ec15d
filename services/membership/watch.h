// Which of its peers an owner suspects of having died.
#pragma once

#include <vector>

#include "services/membership/layout.h"
#include "transport/message.h"

namespace tensorhold {

inline constexpr Duration kHeartbeatPeriod = std::chrono::milliseconds(50);

// No rule of safety depends on it: a false suspicion costs a catch-up. A peer that cannot hear this owner is
// as useless as a dead one, so its heartbeats do not count.
//
// Events and time in, verdicts out.
class Watch {
 public:
  Watch(MemberIndex self, Time now) : self_(self), last_tick_(now) {}

  void on_layout(const Layout& layout);
  void on_heartbeat(const Heartbeat& beat);
  void on_tick(Time now);  // once in each period

  bool suspects(MemberIndex owner) const;
  bool hears(MemberIndex owner) const { return peers_[owner].unheard < kPatience; }
  bool has_just_heard(MemberIndex owner) const { return peers_[owner].useless <= 2 * kHeartbeatPeriod; }
  std::uint64_t version_of(MemberIndex owner) const { return peers_[owner].version; }  // of its map

  // Whether several peers are up, and all have gone quiet. The fault is then more likely this owner's.
  bool is_isolated() const { return is_isolated_; }

  // How long the map has had the owner as down, as far as this one has seen.
  Duration down_for(MemberIndex owner) const { return peers_[owner].down_for; }

 private:
  static constexpr Duration kPatience = std::chrono::milliseconds(400);

  struct Peer {
    Incarnation incarnation = 0;
    bool is_up = false;
    Duration unheard{};
    Duration useless{};
    Duration down_for{};
    std::uint64_t version = 0;
  };

  const MemberIndex self_;
  Time last_tick_;
  std::vector<Peer> peers_;
  bool is_isolated_ = false;
};

}  // namespace tensorhold
