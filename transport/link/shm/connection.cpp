#include "transport/link/shm/connection.h"

#include <algorithm>

namespace tensorhold {

DialingLink& ShmConnection::use_network() {
  network_armed_ = false;
  return *network_;
}

// --- Sending ---

void ShmConnection::queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) {
  if (!has_moved()) return use_network().queue(header, payload, to);
  lost_ |= !channel_->queue(header, payload);
}

bool ShmConnection::flush() {
  const bool lost = std::exchange(lost_, false);
  if (has_moved()) {
    channel_->flush();
    return !lost;
  }
  ask_if_due();
  return use_network().flush() && !lost;
}

// --- Receiving ---

bool ShmConnection::receive(FrameBatch& batch) {
  if (channel_ && channel_->receive(batch.frames)) return true;
  if (!(has_moved() && network_armed_) && receive_from_network(batch)) return true;
  if (channel_ && channel_->ended()) {
    // The next owner at this address is asked at once. One that has refused the channel is asked ever later.
    if (has_moved()) {
      next_ask_ = {};
      pause_ = kFirstPause;
    }
    channel_.reset();
  }
  return false;
}

bool ShmConnection::receive_from_network(FrameBatch& batch) {
  while (use_network().receive(batch)) {
    heard_ = true;
    for (const Handshake& handshake : take_handshakes(batch.frames)) on_handshake(handshake);
    if (!batch.frames.empty() || (channel_ && channel_->receive(batch.frames))) return true;
  }
  network_armed_ = network_->arm();
  return false;
}

bool ShmConnection::readable() {
  if (channel_ && channel_->readable()) return true;
  return !(has_moved() && network_armed_) && use_network().readable();
}

bool ShmConnection::arm() {
  if (!network_armed_) network_armed_ = network_->arm();
  return network_armed_ && (!channel_ || channel_->arm());
}

bool ShmConnection::disarm() {
  if (has_moved()) channel_->disarm();
  return has_moved();
}

void ShmConnection::on_signal() {
  // If both have signalled, the network's descriptor stays readable, and signals again.
  if (!channel_ || !channel_->on_signal()) use_network().on_signal();
}

// --- Moving ---

// The question goes along with other frames, so it costs an owner on another host next to nothing.
void ShmConnection::ask_if_due() {
  if (channel_ || !heard_) return;
  const Time now = Time::clock::now();
  if (now < next_ask_) return;
  heard_ = false;
  next_ask_ = now + pause_;
  pause_ = std::min(2 * pause_, kLongestPause);

  const std::optional<Address> dialled = peer();
  if (!dialled) return;
  Handshake ask{.step = Handshake::Step::kAsk, .place = own_place()};
  dialled->to_string().copy(ask.address.data(), ask.address.size());
  ask.queue_on(use_network());
}

void ShmConnection::on_handshake(const Handshake& handshake) {
  if (handshake.step == Handshake::Step::kInvite && !channel_ && handshake.token != token_) {
    token_ = handshake.token;
    channel_ = ShmChannel::offer(handshake.drop_box, token_, watched_, tag_);
  } else if (handshake.step == Handshake::Step::kMoved && channel_ && handshake.token == token_) {
    channel_->open();
    handshake.queue_on(use_network());
    network_->flush();
  }
}

void ShmConnection::redial() {
  // A break of the network's connection may have lost a kMoved. A channel that is open at both ends loses
  // nothing, so its owner is only slow.
  if (channel_ && !channel_->is_open_at_peer()) channel_.reset();
  use_network().redial();
}

}  // namespace tensorhold
