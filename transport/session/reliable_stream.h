// One end of a lease's two streams of numbered packets: what makes delivery once-only and ordered.
#pragma once

#include <memory>
#include <vector>

#include "core/recycling.h"
#include "transport/message.h"

namespace tensorhold {

// Does no I/O and keeps no timer: the messages that it makes are the caller's to send.
class ReliableStream {
 public:
  enum class Verdict : std::uint8_t { kNext, kRepeat, kEarly };

  ReliableStream(LeaseId lease, const FlowLimits& limits) : lease_(lease), limits_(limits) {}

  LeaseId lease() const { return lease_; }

  // --- Sending ---

  bool has_room() const;
  bool all_acknowledged() const { return unacknowledged_.empty(); }
  std::uint64_t sent() const { return acknowledged_ + unacknowledged_.size(); }

  // Numbers the packet, and keeps it until it is acknowledged. `deadline` is a request's.
  Data send(std::shared_ptr<const Packet> packet, Time now = {}, Time deadline = kNever);

  std::vector<Data> resend(Time now = {});

  // Should request `number` have to be sent again, it goes as a cancellation.
  void cancel(std::uint64_t number);

  // True if this acknowledges anything new.
  bool on_ack(std::uint64_t ack);

  // --- Receiving ---

  // Takes the packet if, and only if, it is the next.
  Verdict receive(const Data& data);
  std::uint64_t received() const { return received_; }

  // Whether the peer's window is filling up with packets that we have taken.
  bool owes_ack() const;

  // The number to acknowledge, in a message that is about to go.
  std::uint64_t take_ack();

  // While this is on, the last packet that was taken is not acknowledged.
  void withhold_ack(bool on) { withholds_ack_ = on; }

 private:
  struct Sent {
    std::shared_ptr<const Packet> packet;
    Time deadline;
  };

  Data wrap(std::size_t index, Time now);

  // What it takes of the window. See Note [Ring].
  std::size_t weight_of(const Packet& packet) const {
    return packet.place ? limits_.chunk_bytes : packet.data.bytes.size();
  }

  LeaseId lease_;
  FlowLimits limits_;

  RecycledDeque<Sent> unacknowledged_;
  std::uint64_t acknowledged_ = 0;
  std::size_t bytes_in_flight_ = 0;

  std::uint64_t received_ = 0;
  std::size_t packets_since_ack_ = 0;
  std::size_t bytes_since_ack_ = 0;
  bool withholds_ack_ = false;
};

}  // namespace tensorhold
