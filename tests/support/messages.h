// One message of the transport's of every kind, with no field left at its default.
#pragma once

#include <vector>

#include "transport/message.h"

namespace tensorhold {

inline Data packet_of(decltype(Packet::body) body, LeaseId lease = 11, std::uint64_t number = 12) {
  return {lease, number, 13, std::chrono::hours(1),
          std::make_shared<const Packet>(Packet{std::move(body), {}})};
}

inline std::vector<Message> sample_messages() {
  const Error error = Error::remote({"ValueError", "text", "traceback"}).at("ps-1", Outcome::kUnknown);
  const Time token(Duration(41));
  const Place place{51, 16, 48};
  return {Hello{1, 2, "ps-0", 3, 4, Duration(5), "alice", "host", 6, 7},
          Welcome{kProtocolVersion,
                  2,
                  3,
                  error,
                  4,
                  5,
                  {6, {{"ps-0", "a:1"}}, {16}, {17}},
                  7,
                  8,
                  9,
                  10,
                  {11, "start", 14, true, {15}},
                  12,
                  13,
                  18},
          Heartbeat{1, 2, 3, true, 4, "{}"},
          Ack{1, 2},
          Probe{1, 2, 3, token, true, 4},
          Status{1, 2, 3, token, 4},
          Bye{1},
          Refused{1, 2},
          Refused{1, 2, {3, "start"}, Duration(4), Farewell{5, {6}}},
          packet_of(Chunk{1}),
          packet_of(Forget{1}),
          packet_of(Forget{1, true}),
          packet_of(
              Request{1, Body{2, 3}, place.bytes, true, "train.py", 3, false, {place}, {place}, 4, 5, true}),
          packet_of(Request{1, Body(200, 2)}),
          packet_of(Reply{1,
                          Body{2, 3},
                          std::nullopt,
                          2,
                          true,
                          true,
                          7,
                          Duration(3),
                          {{"ps-0", "running", "call", token, Duration(4)}}}),
          packet_of(Reply{.id = 1, .failure = error}),
          packet_of(Sharing{Sharing::Kind::kArrays, place.region}),
          Data{11, 12, 13, {}, std::make_shared<const Packet>(Packet{Chunk{1}, {}, place})}};
}

}  // namespace tensorhold
