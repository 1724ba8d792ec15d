#include "transport/serving/responder.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/messages.h"
#include "transport/link/address.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

class Responding : public testing::Test {
 protected:
  Welcome greet(Hello hello) {
    out = {};
    responder.on_message("route", hello, now, out);
    return std::get<Welcome>(out.sends.at(0).second);
  }

  LeaseId lease() { return greet({.origin = ++origins, .term = 1, .ttl = 1s}).lease; }

  // The requests that the message gets admitted.
  std::vector<ReceivedPtr> deliver(const Message& message) {
    out = {};
    responder.on_message("route", message, now, out);
    std::vector<ReceivedPtr> admitted;
    for (const Responder::Event& event : out.events) {
      if (const auto* request = std::get_if<Responder::Admitted>(&event)) {
        admitted.push_back(request->incoming);
      }
    }
    return admitted;
  }

  static Data request(LeaseId lease, std::uint64_t number, std::uint64_t payload_bytes = 0) {
    return packet_of(Request{number, {}, payload_bytes}, lease, number);
  }

  void expect_refusal(const Hello& hello, Code code, const char* text) {
    const Welcome welcome = greet(hello);
    EXPECT_EQ(welcome.lease, 0);
    EXPECT_TRUE(fails_with([&] { throw welcome.refusal.value(); }, code, text));
  }

  Time now = Time(1h);
  std::uint64_t origins = 0;
  std::uint64_t ids = 100;
  BufferPool pool;
  Responder::Effects out;
  Responder responder{{.identity = {.incarnation = 9,
                                    .cluster = 5,
                                    .view = {.members = {{"ps-0", "a:1"}}},
                                    .max_payload_bytes = 1000},
                       .limits = {.chunk_bytes = 16, .window_bytes = 32},
                       .max_leases = 2,
                       .max_open_requests = 2,
                       .random_id = [this] { return ++ids; }},
                      pool};
};

TEST_F(Responding, TurnsAwayByNameWhatDoesNotBelong) {
  expect_refusal({.protocol = 2, .ttl = 1s}, Code::kConflict, "ps-0 speaks protocol 4, not 2");
  expect_refusal({.cluster = 6, .ttl = 1s}, Code::kConflict, "ps-0 has ps-0=a:1");
  expect_refusal({.member = "ps-1", .ttl = 1s}, Code::kConflict, "it is ps-0 that listens");
  expect_refusal({.ttl = -1s}, Code::kInvalidArgument, "out of bounds");
  EXPECT_EQ(responder.lease_count(), 0);

  // A client that reaches this owner under two names must not get one lease twice.
  lease();
  expect_refusal({.member = "ps-1", .origin = origins, .term = 1, .ttl = 1s}, Code::kConflict, "it is ps-0");
}

TEST_F(Responding, HalfAnUploadGoesWithItsLease) {
  constexpr std::size_t kBytes = BufferPool::kMinPooledBytes;
  Responder roomy({.identity = {.view = {.members = {{"ps-0", "a:1"}}}, .max_payload_bytes = kBytes},
                   .random_id = [] { return 7; }},
                  pool);
  roomy.on_message("route", Hello{.origin = 1, .term = 1, .ttl = 1s}, now, out);
  roomy.on_message("route", request(7, 1, kBytes), now, out);
  EXPECT_EQ(pool.idle_bytes(), 0);
  roomy.end(7, LeaseEnd::kExpired, out);
  EXPECT_EQ(pool.idle_bytes(), kBytes);
}

TEST_F(Responding, LeasesHaveALimitAndARepeatedHelloTakesNone) {
  const LeaseId first = lease();
  lease();
  EXPECT_EQ(greet({.origin = 1, .term = 1, .ttl = 1s}).lease, first);
  expect_refusal({.origin = 7, .ttl = 1s}, Code::kResourceExhausted, "2 leases");
  EXPECT_FALSE(greet({.origin = 7}).refusal) << "the map is still to be had";
}

TEST_F(Responding, AdmitsEachNumberOnceAndInOrder) {
  const LeaseId id = lease();
  EXPECT_TRUE(deliver(request(id, 2)).empty());
  EXPECT_EQ(deliver(request(id, 1)).size(), 1);
  EXPECT_TRUE(deliver(request(id, 1)).empty());
  EXPECT_EQ(deliver(request(id, 2)).size(), 1);
  EXPECT_EQ(responder.repeated_requests(), 1);

  EXPECT_TRUE(deliver(request(id + 1, 3)).empty());
  EXPECT_EQ(std::get<Refused>(out.sends.at(0).second).incarnation, 9);
}

TEST_F(Responding, TakesNoMoreWhileTooManyRequestsAreOpen) {
  const LeaseId id = lease();
  deliver(request(id, 1));
  deliver(request(id, 2));
  EXPECT_TRUE(deliver(request(id, 3)).empty());
  responder.answer(id, {.id = 1}, {}, nullptr, out);
  EXPECT_EQ(deliver(request(id, 3)).size(), 1);
}

TEST_F(Responding, RefusesAnOversizedOrLateRequestBeforeItsPayload) {
  const LeaseId id = lease();
  EXPECT_EQ(deliver(request(id, 1, 1001)).at(0)->refusal->code(), Code::kResourceExhausted);
  Data late = request(id, 2, 500);
  late.remaining = 0s;
  EXPECT_EQ(deliver(late).at(0)->refusal->code(), Code::kTimeout);
}

TEST_F(Responding, KeepsToTheWindowAndLetsSmallRepliesOvertake) {
  const LeaseId id = lease();
  deliver(request(id, 1));
  deliver(request(id, 2));
  Payload large;
  large.add(Tensor::zeros({100}));
  out = {};
  responder.answer(id, {.id = 1}, std::move(large), nullptr, out);
  responder.answer(id, {.id = 2}, {}, nullptr, out);
  EXPECT_EQ(out.sends.size(), 2);

  deliver(Ack{id, 1});
  ASSERT_EQ(out.sends.size(), 2);
  EXPECT_EQ(std::get<Reply>(std::get<Data>(out.sends[0].second).packet->body).id, 2);
}

TEST_F(Responding, ARequestIsUnfinishedUntilItsReplyIsAcknowledged) {
  const LeaseId id = lease();
  deliver(request(id, 1));
  responder.answer(id, {.id = 1}, {}, nullptr, out);
  EXPECT_FALSE(responder.all_delivered());
  deliver(Ack{id, 1});
  EXPECT_TRUE(responder.all_delivered());
}

TEST_F(Responding, NeedsNoTickWithoutALease) {
  lease();
  const Time granted = now;
  while (responder.next_tick() != kNever) responder.on_tick(now = responder.next_tick(), out);
  EXPECT_EQ(now - granted, 1s);
  EXPECT_EQ(responder.lease_count(), 0);
}

TEST(Address, IsReadAsPeopleWriteIt) {
  EXPECT_EQ(Address::parse("tcp://ps-0.ps.svc:7420").to_string(), "ps-0.ps.svc:7420");
  EXPECT_EQ(Address::parse("[::1]:80").host, "::1");
  EXPECT_TRUE(Address::parse("localhost:1").resolved().is_loopback());
  for (const char* bad :
       {"", "host", ":80", "host:", "host:65536", "host:-1", "host:80/metrics", "::1:80", "http://a:1"}) {
    EXPECT_TRUE(fails_with([&] { Address::parse(bad); }, Code::kInvalidArgument, "is not an address")) << bad;
  }
}

TEST_F(Responding, ALeaseIsUnknownToEveryKeyButTheOneThatOpenedIt) {
  const auto send_as = [&](const KeyId& key, const Message& message) {
    out = {};
    responder.on_message(key, message, now, out, key);
    return out.sends;
  };
  const Hello hello{.origin = 1, .term = 1, .ttl = 1s};
  const LeaseId hers = std::get<Welcome>(send_as("alice", hello).at(0).second).lease;

  for (const Message& message : {Message(request(hers, 1)), Message(Probe{hers}), Message(Bye{hers})}) {
    const auto sends = send_as("mallory", message);
    ASSERT_EQ(sends.size(), 1);
    EXPECT_EQ(sends[0].first, "mallory");
    EXPECT_TRUE(std::holds_alternative<Refused>(sends[0].second));
    EXPECT_TRUE(out.events.empty());
  }
  for (const std::uint64_t term : {1, 2}) {
    const auto welcome =
        std::get<Welcome>(send_as("mallory", Hello{.origin = 1, .term = term, .ttl = 1s}).at(0).second);
    EXPECT_EQ(welcome.lease, 0);
    EXPECT_EQ(welcome.refusal.value().code(), Code::kPermissionDenied);
  }
  send_as("alice", request(hers, 1));
  EXPECT_TRUE(std::holds_alternative<Responder::Admitted>(out.events.at(0)));
}

TEST(Shares, ALeaseThatHasItsShareInRequestsIsRefusedAndAnotherIsNot) {
  BufferPool pool;
  LeaseId leases = 0;
  Responder responder(
      {.identity = {.view = {.members = {{"ps-0", "a:1"}}}, .max_payload_bytes = 1000, .share_bytes = 64},
       .random_id = [&leases] { return ++leases; }},
      pool);
  Responder::Effects out;
  for (const Incarnation origin : {1, 2})
    responder.on_message("", Hello{.origin = origin, .ttl = 1s}, {}, out);
  const std::array<std::byte, 100> payload{};
  const auto is_refused = [&](LeaseId lease, RequestId id) {
    const auto packet = std::make_shared<Packet>(Packet{Request{id, {}, payload.size()}, {payload}});
    responder.on_message("", Data{lease, id, 0, 1s, packet}, {}, out);
    const ReceivedRequest& incoming = *std::get<Responder::Admitted>(out.events.back()).incoming;
    EXPECT_EQ(incoming.data == nullptr, incoming.refusal.has_value());
    return incoming.refusal && incoming.refusal->code() == Code::kResourceExhausted;
  };
  EXPECT_FALSE(is_refused(1, 1));
  EXPECT_FALSE(is_refused(1, 2)) << "one large request alone shuts nothing out";
  EXPECT_TRUE(is_refused(1, 3));
  EXPECT_FALSE(is_refused(2, 1));
  responder.answer(1, {.id = 1}, {}, nullptr, out);
  EXPECT_FALSE(is_refused(1, 4));
}

}  // namespace
}  // namespace tensorhold
