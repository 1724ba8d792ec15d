#include "sim/network.h"

#include <utility>
#include <vector>

#include "transport/bounds.h"

namespace tensorhold::sim {
namespace {

constexpr std::size_t kMailboxFrames = 16'384;

}  // namespace

// What the two kinds of link share.
template <class Interface>
class Network::End : public Interface {
 public:
  End(Network& network, std::size_t mailbox, Task wake)
      : network_(network), index_(mailbox), mailbox_(network.mailboxes_.at(mailbox)) {
    mailbox_.wake = std::move(wake);
    mailbox_.armed = true;
  }

  ~End() override {
    mailbox_.wake = nullptr;
    mailbox_.arrived.clear();
  }

  bool flush() override {
    for (const auto& [parcel, to] : queued_) network_.send(parcel, to);
    queued_.clear();
    return true;
  }

  bool receive(FrameBatch& batch) override {
    batch.frames.clear();
    lent_.clear();
    if (!readable()) return false;
    std::deque<ParcelPtr>& arrived = mailbox_.arrived;
    const std::size_t sender = arrived.front()->sender;
    batch.route = std::to_string(sender);
    for (; !arrived.empty() && arrived.front()->sender == sender; arrived.pop_front()) {
      const Parcel& parcel = *lent_.emplace_back(std::move(arrived.front()));
      batch.frames.push_back({std::as_bytes(std::span(parcel.header)), parcel.payload});
    }
    return true;
  }

  bool readable() override {
    mailbox_.armed = false;
    return !mailbox_.arrived.empty();
  }

  bool arm() override { return mailbox_.armed = mailbox_.arrived.empty(); }

 protected:
  void queue_for(std::size_t to, std::span<const std::byte> header, const Buffer& payload) {
    if (header.size() > kMaxFrameBytes || payload.bytes.size() > kMaxFrameBytes) return;
    std::string copy(reinterpret_cast<const char*>(header.data()), header.size());
    queued_.emplace_back(std::make_shared<const Parcel>(Parcel{index_, std::move(copy), payload}), to);
  }

 private:
  Network& network_;
  const std::size_t index_;
  Mailbox& mailbox_;
  std::vector<std::pair<ParcelPtr, std::size_t>> queued_;
  std::vector<ParcelPtr> lent_;  // the last batch's headers lie in these
};

class Network::Listening final : public End<ListeningLink> {
 public:
  Listening(Network& network, std::size_t mailbox, Task wake, int descriptor)
      : End(network, mailbox, std::move(wake)), descriptor_(descriptor) {}

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) override {
    queue_for(std::stoul(to), header, payload);
  }
  int descriptor() const override { return descriptor_; }

 private:
  const int descriptor_;
};

class Network::Dialing final : public End<DialingLink> {
 public:
  Dialing(Network& network, std::size_t mailbox, std::size_t peer, Task wake)
      : End(network, mailbox, std::move(wake)), peer_(peer), address_{network.mailboxes_.at(peer).name} {}

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route&) override {
    queue_for(peer_, header, payload);
  }
  std::optional<Address> peer() const override { return address_; }

 private:
  const std::size_t peer_;
  const Address address_;
};

std::unique_ptr<ListeningLink> Network::listen(const std::string& name, Task wake, int descriptor) {
  return std::make_unique<Listening>(*this, mailbox_at(name), std::move(wake), descriptor);
}

std::unique_ptr<DialingLink> Network::dial(const std::string& from, const std::string& to, Task wake) {
  const std::size_t own = mailboxes_.size();
  mailboxes_.push_back({.name = from});
  return std::make_unique<Dialing>(*this, own, mailbox_at(to), std::move(wake));
}

Route Network::next_route() const { return std::to_string(mailboxes_.size()); }

std::size_t Network::mailbox_at(const std::string& name) {
  const auto [entry, is_new] = listening_.try_emplace(name, mailboxes_.size());
  if (is_new) mailboxes_.push_back({.name = name});
  return entry->second;
}

void Network::send(const ParcelPtr& parcel, std::size_t to) {
  Mailbox& mailbox = mailboxes_.at(to);
  carry_(mailboxes_[parcel->sender].name, mailbox.name, [&mailbox, parcel] {
    if (!mailbox.wake || mailbox.arrived.size() >= kMailboxFrames) return;
    mailbox.arrived.push_back(parcel);
    if (std::exchange(mailbox.armed, false)) mailbox.wake();
  });
}

}  // namespace tensorhold::sim
