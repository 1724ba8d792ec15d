#include "transport/session/reliable_stream.h"

namespace tensorhold {

bool ReliableStream::has_room() const {
  return bytes_in_flight_ < limits_.window_bytes && unacknowledged_.size() < limits_.window_packets;
}

Data ReliableStream::send(std::shared_ptr<const Packet> packet, Time now, Time deadline) {
  bytes_in_flight_ += weight_of(*packet);
  unacknowledged_.push_back({std::move(packet), deadline});
  return wrap(unacknowledged_.size() - 1, now);
}

std::vector<Data> ReliableStream::resend(Time now) {
  std::vector<Data> again;
  again.reserve(unacknowledged_.size());
  for (std::size_t index = 0; index < unacknowledged_.size(); ++index) again.push_back(wrap(index, now));
  return again;
}

Data ReliableStream::wrap(std::size_t index, Time now) {
  const Sent& kept = unacknowledged_[index];
  return {lease_, acknowledged_ + index + 1, take_ack(), until(kept.deadline, now), kept.packet};
}

void ReliableStream::cancel(std::uint64_t number) {
  if (number > acknowledged_) unacknowledged_.at(number - acknowledged_ - 1).deadline = Time::min();
}

bool ReliableStream::on_ack(std::uint64_t ack) {
  if (ack <= acknowledged_ || ack > sent()) return false;
  for (; acknowledged_ < ack; ++acknowledged_) {
    bytes_in_flight_ -= weight_of(*unacknowledged_.front().packet);
    unacknowledged_.pop_front();
  }
  return true;
}

ReliableStream::Verdict ReliableStream::receive(const Data& data) {
  if (data.number <= received_) return Verdict::kRepeat;
  if (data.number > received_ + 1) return Verdict::kEarly;
  received_ = data.number;
  ++packets_since_ack_;
  bytes_since_ack_ += weight_of(*data.packet);
  return Verdict::kNext;
}

bool ReliableStream::owes_ack() const {
  return packets_since_ack_ * 4 >= limits_.window_packets || bytes_since_ack_ * 4 >= limits_.window_bytes;
}

std::uint64_t ReliableStream::take_ack() {
  if (withholds_ack_) return received_ - 1;
  packets_since_ack_ = 0;
  bytes_since_ack_ = 0;
  return received_;
}

}  // namespace tensorhold
