#include "transport/message.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "support/errors.h"
#include "support/messages.h"
#include "transport/short_form.h"

namespace tensorhold {
namespace {

std::string encoded(const Message& message) {
  std::string header;
  encode(message, header);
  return header;
}

std::optional<Message> decoded(std::string_view header) {
  return decode(std::as_bytes(std::span(header)), {});
}

const Request& request_in(const Message& message) {
  return std::get<Request>(std::get<Data>(message).packet->body);
}

TEST(Codec, EveryMessageComesBackAsItWent) {
  std::set<std::string> distinct;
  for (const Message& message : sample_messages()) {
    const std::string header = encoded(message);
    const std::string unaligned = "." + header;
    const std::optional<Message> again = decoded(std::string_view(unaligned).substr(1));
    ASSERT_TRUE(again);
    EXPECT_EQ(again->index(), message.index());
    EXPECT_EQ(encoded(*again), header);
    EXPECT_TRUE(distinct.insert(header).second);
  }
}

TEST(Codec, KeepsFieldsThatBothDirectionsCouldForget) {
  const Message message = *decoded(encoded(packet_of(Request{1, Body{5, 6}, 48, true, "a.py", 3, false})));
  const Request& request = request_in(message);
  EXPECT_EQ(std::tuple(request.payload_bytes, request.traced, request.file, request.line, request.observed),
            std::tuple(48, true, "a.py", 3, false));
  EXPECT_EQ(request.body, (Body{5, 6}));
}

TEST(Codec, APlainRequestOrReplyTakesTheShortFormAndLosesNothing) {
  const auto there_and_back = [](auto body) {
    const std::string header = encoded(Data{1, 2, 3, Duration(4), std::make_shared<Packet>(Packet{body})});
    EXPECT_EQ(header.size(), sizeof(ShortForm) + 16);
    const Data data = std::get<Data>(*decoded(header));
    EXPECT_EQ(std::tuple(data.lease, data.number, data.ack, data.remaining),
              std::tuple(1, 2, 3, Duration(4)));
    auto again = std::get<decltype(body)>(data.packet->body);
    EXPECT_EQ(std::tuple(again.id, again.body, again.payload_bytes), std::tuple(5, Body{6, 7}, 8));
    return again;
  };
  there_and_back(Request{5, Body{6, 7}, 8});
  for (const bool held : {false, true}) {
    const Reply reply =
        there_and_back(Reply{.id = 5, .body = {6, 7}, .payload_bytes = 8, .held = held, .movable = !held});
    EXPECT_EQ(std::pair(reply.held, reply.movable), std::pair(held, !held));
  }
  const Body large(70'000, 9);
  EXPECT_EQ(request_in(*decoded(encoded(packet_of(Request{1, large})))).body, large);
}

TEST(Codec, AWelcomeOfAnotherVersionIsARefusalThatNamesTheOwner) {
  const Message message = *decoded(
      encoded(Welcome{.protocol = 2, .term = 4, .lease = 5, .view = {.members = {{"ps-0", "a:1"}}}}));
  const auto& welcome = std::get<Welcome>(message);
  EXPECT_EQ(std::tuple(welcome.term, welcome.lease), std::tuple(4, 0));
  EXPECT_TRUE(
      fails_with([&] { throw welcome.refusal.value(); }, Code::kConflict, "ps-0 speaks protocol 2, not 4"));
}

TEST(Codec, AHugeErrorStillFitsInAFrame) {
  const std::string huge(kMaxFrameBytes, 'x');
  const std::string header = encoded(packet_of(Reply{.id = 1, .failure = Error::remote({"E", huge, huge})}));
  EXPECT_LT(header.size(), 1 << 20);
  EXPECT_TRUE(decoded(header));
}

TEST(Codec, NoBytesCanHurtTheDecoder) {
  EXPECT_FALSE(decoded(""));
  EXPECT_FALSE(decoded("GET / HTTP/1.1\r\n"));
  std::mt19937_64 random(1);
  int refused = 0;
  for (const Message& message : sample_messages()) {
    const std::string header = encoded(message);
    for (std::size_t length = 0; length < header.size(); length += 8) {
      EXPECT_FALSE(decoded(header.substr(0, length)));
    }
    for (int round = 0; round < 200; ++round) {
      std::string damaged = header;
      for (int i = 0; i < 3; ++i) damaged[random() % damaged.size()] = static_cast<char>(random());
      refused += decoded(damaged) ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tensorhold
