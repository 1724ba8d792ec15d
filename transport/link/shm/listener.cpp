#include "transport/link/shm/listener.h"

#include <sys/resource.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "core/process.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMaxChannels = 4096;

// Each is taken up within a round trip, unless its client has died.
constexpr std::size_t kMaxInvitations = 1024;
constexpr int kDeliveriesPerLook = 16;

// A look at the descriptors is a system call. An owner that never sleeps takes one this often.
constexpr Duration kLookPeriod = std::chrono::microseconds(200);

// For this long after its last frame, a channel or the network is worth polling.
constexpr Duration kLately = std::chrono::milliseconds(5);

enum ListenerTag : std::uint8_t { kNetworkTag, kDropBoxTag, kFirstGuestTag };

}  // namespace

ShmListener::ShmListener(std::unique_ptr<ListeningLink> network, Address address, std::size_t max_channels)
    : network_(std::move(network)), address_(std::move(address)), max_channels_(max_channels) {
  watched_.add(network_->descriptor(), kNetworkTag);
  if (max_channels_ == 0 || place_ == 0) return;
  if (drop_box_.emplace().name() == 0) {
    drop_box_.reset();
  } else {
    watched_.add(drop_box_->descriptor(), kDropBoxTag);
  }
}

std::size_t ShmListener::affordable_channels() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<std::size_t>(descriptors.rlim_cur / 8, kMaxChannels);
}

// --- Sending ---

void ShmListener::queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) {
  const auto found = by_route_.find(to);
  if (found == by_route_.end()) {
    network_unflushed_ = true;
    return network_->queue(header, payload, to);
  }
  Guest& guest = *found->second;
  lost_ |= !guest.channel->queue(header, payload);
  if (!std::exchange(guest.unflushed, true)) unflushed_.push_back(&guest);
}

bool ShmListener::flush() {
  for (Guest* guest : unflushed_) {
    guest->channel->flush();
    guest->unflushed = false;
  }
  unflushed_.clear();
  if (std::exchange(network_unflushed_, false)) {
    lost_ |= !network_->flush();
    network_due_ = !network_->arm();
  }
  return !std::exchange(lost_, false);
}

// --- Receiving ---

bool ShmListener::receive(FrameBatch& batch) {
  const Time now = Time::clock::now();
  if (now >= last_look_ + kLookPeriod) look(now);
  network_first_ = !network_first_;
  return (network_first_ && receive_from_network(batch, now)) || receive_from_guests(batch, now) ||
         receive_from_network(batch, now);
}

bool ShmListener::receive_from_network(FrameBatch& batch, Time now) {
  if (!network_due_) return false;
  if (!network_->receive(batch)) {
    network_due_ = !network_->arm();
    return false;
  }
  network_heard_ = now;
  for (const Handshake& handshake : take_handshakes(batch.frames)) on_handshake(handshake, batch, now);
  return !batch.frames.empty();
}

bool ShmListener::receive_from_guests(FrameBatch& batch, Time now) {
  for (std::size_t left = awake_.size(); left > 0; --left) {
    turn_ = turn_ + 1 < awake_.size() ? turn_ + 1 : 0;
    Guest& guest = *awake_[turn_];
    if (guest.channel->receive(batch.frames)) {
      batch.route = guest.route;
      batch.key = guest.key;
      guest.last_heard = now;
      return true;
    }
    if (guest.channel->ended()) remove(guest);
  }
  return false;
}

bool ShmListener::readable() {
  const auto has_news = [this] {
    return network_due_ ||
           std::ranges::any_of(awake_, [](Guest* guest) { return guest->channel->readable(); });
  };
  if (has_news()) return true;
  const Time now = Time::clock::now();
  if (now < last_look_ + kLookPeriod && now >= network_heard_ + kLately) return false;
  look(now);
  return has_news();
}

bool ShmListener::arm() {
  if (network_due_ || network_unflushed_) network_due_ = !network_->arm();
  if (network_due_) return false;
  arm_if_quiet_since(kNever);
  return awake_.empty();
}

// Asks the descriptors which of the armed have news.
void ShmListener::look(Time now) {
  last_look_ = now;
  watched_.for_each_readable([&](std::uint32_t tag) {
    if (tag == kNetworkTag) {
      network_->on_signal();
      network_due_ = true;
    } else if (tag == kDropBoxTag) {
      for (int i = 0; i < kDeliveriesPerLook; ++i) {
        std::optional<DropBox::Delivery> delivery = drop_box_->take();
        if (!delivery) break;
        admit(*std::move(delivery));
      }
    } else if (const auto found = guests_.find(tag); found != guests_.end()) {
      found->second->channel->on_signal();
      wake(*found->second, now);
    }
  });
  arm_if_quiet_since(now - kLately);
}

void ShmListener::wake(Guest& guest, Time now) {
  guest.last_heard = now;
  if (!std::exchange(guest.awake, true)) awake_.push_back(&guest);
}

void ShmListener::arm_if_quiet_since(Time time) {
  std::erase_if(awake_, [time](Guest* guest) {
    guest->awake = guest->last_heard > time || !guest->channel->arm();
    return !guest->awake;
  });
}

// --- Moving ---

void ShmListener::on_handshake(const Handshake& handshake, const FrameBatch& from, Time now) {
  if (handshake.step == Handshake::Step::kMoved) {
    const auto found = by_route_.find(from.route);
    if (found == by_route_.end() || found->second->token != handshake.token) return;
    found->second->channel->open();
    wake(*found->second, now);
  } else if (handshake.step == Handshake::Step::kAsk && is_neighbour(handshake) &&
             guests_.size() < max_channels_) {
    if (invitations_.size() == kMaxInvitations) invitations_.pop_front();
    const std::uint64_t token =
        invitations_.emplace_back(Invitation{random_id(), from.route, from.key}).token;
    const Handshake invite{.step = Handshake::Step::kInvite, .drop_box = drop_box_->name(), .token = token};
    invite.queue_on(*network_, from.route);
    lost_ |= !network_->flush();
  }
}

// Whether the client is in this place, and has dialled this listener and no proxy.
bool ShmListener::is_neighbour(const Handshake& ask) const {
  if (!drop_box_ || ask.place != place_) return false;
  const std::string_view dialled(ask.address.begin(), std::ranges::find(ask.address, '\0'));
  return address_.is_wildcard() ? dialled.ends_with(":" + std::to_string(address_.port))
                                : dialled == address_.to_string();
}

// A client learns of a refusal when its channel's socket closes.
void ShmListener::admit(DropBox::Delivery delivery) {
  const auto invitation = std::ranges::find(invitations_, delivery.label, &Invitation::token);
  if (invitation == invitations_.end()) return;
  auto guest = std::make_unique<Guest>(Guest{std::move(*invitation)});
  invitations_.erase(invitation);
  if (has_moved(guest->route) || guests_.size() >= max_channels_) return;
  do {
    guest->tag = ++last_tag_;
  } while (guest->tag < kFirstGuestTag || guests_.contains(guest->tag));
  guest->channel = ShmChannel::accept(delivery.files, watched_, guest->tag);
  if (!guest->channel) return;

  Handshake{.step = Handshake::Step::kMoved, .token = guest->token}.queue_on(*network_, guest->route);
  lost_ |= !network_->flush();
  network_due_ = true;  // the flush may have swallowed a signal
  by_route_[guest->route] = guest.get();
  guests_[last_tag_] = std::move(guest);
}

void ShmListener::remove(Guest& guest) {
  std::erase(awake_, &guest);
  std::erase(unflushed_, &guest);
  by_route_.erase(guest.route);
  guests_.erase(std::uint32_t{guest.tag});
}

}  // namespace tensorhold
