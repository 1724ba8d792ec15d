// An owner's link that lets clients on this host move to shared memory.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "transport/link/link.h"
#include "transport/link/polling.h"
#include "transport/link/shm/channel.h"
#include "transport/link/shm/drop_box.h"
#include "transport/link/shm/handshake.h"

namespace tensorhold {

// A client keeps its route and its key when it moves. See Note [Moving to shared memory].
//
// The channels that have been in use lately are awake: receive() and readable() look at their memory. All
// other channels are armed, as the network is, so that the cost of a look does not grow with idle clients.
class ShmListener final : public ListeningLink {
 public:
  // `network` listens at `address`. Beyond `max_channels`, which may be 0, clients stay on the network.
  // Throws kResourceExhausted.
  ShmListener(std::unique_ptr<ListeningLink> network, Address address, std::size_t max_channels);

  // As many as leave most of this process's descriptors to other uses.
  static std::size_t affordable_channels();

  bool has_moved(const Route& route) const { return by_route_.contains(route); }

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) override;
  bool flush() override;
  bool receive(FrameBatch& batch) override;
  bool readable() override;
  bool arm() override;
  void on_signal() override { look(Time::clock::now()); }
  int descriptor() const override { return watched_.descriptor(); }

 private:
  struct Invitation {
    std::uint64_t token = 0;
    Route route;
    KeyId key;
  };
  struct Guest : Invitation {
    std::unique_ptr<ShmChannel> channel;
    std::uint32_t tag = 0;
    bool awake = false;
    bool unflushed = false;
    Time last_heard;
  };

  void look(Time now);
  void wake(Guest& guest, Time now);
  void arm_if_quiet_since(Time time);
  bool receive_from_network(FrameBatch& batch, Time now);
  bool receive_from_guests(FrameBatch& batch, Time now);

  void on_handshake(const Handshake& handshake, const FrameBatch& from, Time now);
  bool is_neighbour(const Handshake& ask) const;
  void admit(DropBox::Delivery delivery);
  void remove(Guest& guest);

  const std::unique_ptr<ListeningLink> network_;
  const Address address_;
  const std::size_t max_channels_;
  const std::uint64_t place_ = own_place();
  const PollSet watched_;
  std::optional<DropBox> drop_box_;
  std::deque<Invitation> invitations_;

  absl::flat_hash_map<std::uint32_t, std::unique_ptr<Guest>> guests_;  // by their tags in watched_
  absl::flat_hash_map<Route, Guest*> by_route_;
  std::uint32_t last_tag_ = 0;
  std::vector<Guest*> awake_;
  std::vector<Guest*> unflushed_;
  std::size_t turn_ = 0;  // in awake_
  bool lost_ = false;     // a frame, since the last flush

  bool network_due_ = true;  // or else it is armed
  bool network_unflushed_ = false;
  bool network_first_ = false;  // it takes turns with the guests
  Time network_heard_;
  Time last_look_;
};

}  // namespace tensorhold
