// Messages over a link: where the codec meets the bytes, on both sides and in the simulator.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "transport/link/link.h"
#include "transport/message.h"

namespace tensorhold {

// A message is one frame: its encoded form is the header, and a packet's data is the payload, which is not
// copied. The framer only keeps buffers for reuse, so one serves any number of links. One thread at a time.
class Framer {
 public:
  // The message goes by the link's next flush.
  void queue(Link& link, const Message& message, const Route& to = {}) {
    encode(message, header_);
    const auto* data = std::get_if<Data>(&message);
    const Buffer none;
    link.queue(std::as_bytes(std::span(header_)), data != nullptr ? data->packet->data : none, to);
  }

  // Queues and flushes. False if the link knows that messages were lost.
  bool send(Link& link, std::span<const Message> messages) {
    for (const Message& message : messages) queue(link, message);
    return link.flush();
  }

  // Appends the messages of the link's next batch to `messages`. False if there is no batch.
  bool receive(Link& link, std::vector<Message>& messages) {
    malformed_ = 0;
    if (!link.receive(batch_)) return false;
    for (Frame& frame : batch_.frames) {
      if (std::optional<Message> message = decode(frame.header, std::move(frame.payload))) {
        messages.push_back(std::move(*message));
      } else {
        ++malformed_;
      }
    }
    return true;
  }

  // Of the batch that was received last: its sender, and how many of its frames were not messages.
  const Route& route() const { return batch_.route; }
  const KeyId& key() const { return batch_.key; }
  std::size_t malformed() const { return malformed_; }

 private:
  std::string header_;
  FrameBatch batch_;
  std::size_t malformed_ = 0;
};

}  // namespace tensorhold
