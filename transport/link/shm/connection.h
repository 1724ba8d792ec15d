// A client's links that move to shared memory if their owner is on this host.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "transport/link/link.h"
#include "transport/link/shm/channel.h"
#include "transport/link/shm/handshake.h"

namespace tensorhold {

// The network's link stays connected meanwhile. See Note [Moving to shared memory].
class ShmConnection final : public DialingLink {
 public:
  // `network` was dialled with the same `watched` and `tag`.
  ShmConnection(std::unique_ptr<DialingLink> network, const PollSet& watched, std::uint32_t tag)
      : network_(std::move(network)), watched_(watched), tag_(tag) {}

  bool has_moved() const { return channel_ && channel_->is_open(); }

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) override;
  bool flush() override;
  bool receive(FrameBatch& batch) override;
  bool readable() override;
  bool arm() override;
  bool disarm() override;
  void on_signal() override;
  void redial() override;

  std::optional<Address> peer() const override { return network_->peer(); }
  std::optional<Error> denial() override { return use_network().denial(); }
  void poll() override { use_network().poll(); }
  Time next_poll() const override { return network_->next_poll(); }
  std::string obstacle() const override { return network_->obstacle(); }

 private:
  static constexpr Duration kFirstPause = std::chrono::milliseconds(20);
  static constexpr Duration kLongestPause = std::chrono::seconds(30);

  DialingLink& use_network();
  bool receive_from_network(FrameBatch& batch);
  void ask_if_due();
  void on_handshake(const Handshake& handshake);

  const std::unique_ptr<DialingLink> network_;
  const PollSet& watched_;
  const std::uint32_t tag_;
  bool network_armed_ = false;  // and not signalled since, so that asking it would only cost system calls

  std::unique_ptr<ShmChannel> channel_;
  std::uint64_t token_ = 0;  // the channel's
  bool lost_ = false;        // a frame, since the last flush

  bool heard_ = false;  // from the owner since the last kAsk, which shows that the next would arrive
  Time next_ask_;
  Duration pause_ = kFirstPause;
};

class ShmConnector final : public Connector {
 public:
  explicit ShmConnector(std::unique_ptr<Connector> network) : network_(std::move(network)) {}

  std::unique_ptr<DialingLink> dial(const Address& address, const PollSet& watched,
                                    std::uint32_t tag) override {
    return std::make_unique<ShmConnection>(network_->dial(address, watched, tag), watched, tag);
  }

 private:
  const std::unique_ptr<Connector> network_;
};

}  // namespace tensorhold
