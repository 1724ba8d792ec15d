// The short form of a message, for a request or a reply that needs none of the rarer fields.
//
// Nearly all packets are such. Cap'n Proto's builder and reader would take a quarter of their whole time.
#pragma once

#include <cstdint>

namespace tensorhold {

// Little-endian, and followed by the words of the body. The fields are those of wire.capnp.
struct ShortForm {
  // No message in the long form begins with these, since it would have too many segments.
  enum class Kind : std::uint32_t { kRequest = 0x71657273, kReply = 0x70657273 };  // "sreq", "srep"

  Kind kind;
  std::uint8_t held;     // of a reply
  std::uint8_t movable;  // likewise
  std::uint16_t body_words;
  std::uint64_t lease;
  std::uint64_t number;
  std::uint64_t ack;
  std::int64_t remaining;
  std::uint64_t id;
  std::uint64_t payload_bytes;
  std::uint64_t call;   // or a reply's entry
  std::uint64_t floor;  // of a request
};

}  // namespace tensorhold
