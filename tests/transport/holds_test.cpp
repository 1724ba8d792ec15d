// Payloads that cannot be read yet, or are being copied, between a session and a responder.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "tensor/storage.h"
#include "transport/serving/responder.h"
#include "transport/session/session.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

constexpr FlowLimits kLimits{.chunk_bytes = 16};

// Three chunks, of which those from the byte `from` on wait for `permit`.
Payload held(const Promise<>& permit, std::uint64_t from) {
  Payload payload;
  payload.add(Tensor::zeros({12}));
  payload.hold(permit.future(), from);
  return payload;
}

struct PlainRequest : Pending {};

class Holds : public testing::Test {
 protected:
  explicit Holds(const FlowLimits& chosen = kLimits) : limits(chosen) {}

  void submit(Payload payload = {}) {
    auto pending = std::make_unique<PlainRequest>();
    pending->head = std::make_shared<Packet>(Packet{Request{++last_id, {}, payload.bytes()}, {}});
    pending->payload = std::move(payload);
    pending->deadline = kNever;
    session.enqueue(std::move(pending));
    session.on_enqueued(now, client);
    exchange_messages();
  }

  void answer(RequestId id, Payload payload = {}) {
    responder.answer(session.lease(), {id}, std::move(payload), nullptr, owner);
    exchange_messages();
  }

  // As the drivers do: only for a hold that was announced, and once it is complete.
  void resume() {
    if (client.awaited && std::exchange(client.awaited, std::nullopt)->done()) session.resume(now, client);
    for (const Responder::Event& event : std::deque(owner.events)) {
      const auto* hold = std::get_if<Responder::Held>(&event);
      if (hold != nullptr && hold->until.done()) responder.resume(hold->lease, owner);
    }
    exchange_messages();
  }

  void exchange_messages() {
    while (!client.sends.empty() || !owner.sends.empty()) {
      for (const Message& message : std::exchange(client.sends, {}))
        responder.on_message("route", message, now, owner);
      for (const auto& [route, message] : std::exchange(owner.sends, {}))
        session.on_message(message, now, client);
    }
  }

  std::vector<RequestId> admitted() const {
    std::vector<RequestId> ids;
    for (const Responder::Event& event : owner.events) {
      if (const auto* request = std::get_if<Responder::Admitted>(&event))
        ids.push_back(request->incoming->request().id);
    }
    return ids;
  }

  const FlowLimits limits;
  const Time now = Time(1h);
  const Error fault{Code::kUnavailable, "the GPU failed"};
  const Promise<> permit;
  RequestId last_id = 0;
  BufferPool pool;
  Session::Effects client;
  Responder::Effects owner;
  Session session{{.member = "ps-0", .origin = 1, .ttl = 1s}, "a:1", limits, pool};
  Responder responder{{.identity = {.view = {.members = {{"ps-0", "a:1"}}}, .max_payload_bytes = 1000},
                       .limits = limits,
                       .random_id = [] { return 7; }},
                      pool};
};

TEST_F(Holds, ARequestSendsWhatItCanAndKeepsItsPlace) {
  submit(held(permit, 32));
  submit();
  EXPECT_TRUE(admitted().empty());
  permit.set_value();
  resume();
  EXPECT_EQ(admitted(), (std::vector<RequestId>{1, 2}));
}

TEST_F(Holds, ARequestThatFailsMidwayDoesNotRunAndLeavesNoGap) {
  submit(held(permit, 16));
  submit();
  permit.set_error(fault);
  resume();
  EXPECT_EQ(admitted(), (std::vector<RequestId>{2}));
  ASSERT_EQ(client.finished.size(), 1);
  EXPECT_TRUE(
      fails_with([&] { throw client.finished[0]->error.value(); }, Code::kUnavailable, "did not run"));
}

TEST_F(Holds, AReplyThatHasNotStartedIsOvertaken) {
  submit();
  submit();
  answer(1, held(permit, 0));
  const Promise<> given;
  given.set_value();
  answer(2, held(given, 0));
  ASSERT_EQ(client.finished.size(), 1);
  EXPECT_EQ(client.finished[0]->request().id, 2);
  EXPECT_FALSE(responder.all_delivered());
  permit.set_value();
  resume();
  ASSERT_EQ(client.finished.size(), 2);
  EXPECT_EQ(client.finished[1]->data->size(), 48);
}

TEST_F(Holds, AReplyThatFailsMidwayIsEndedByASecond) {
  submit();
  answer(1, held(permit, 32));
  EXPECT_TRUE(client.finished.empty());
  permit.set_error(fault);
  resume();
  ASSERT_EQ(client.finished.size(), 1);
  EXPECT_TRUE(
      fails_with([&] { throw client.finished[0]->error.value(); }, Code::kUnavailable, "the GPU failed"));
  EXPECT_EQ(client.finished[0]->error->outcome(), Outcome::kRan);
}

// Every chunk is large enough to be copied outside the lock. See Note [Copies].
class Copies : public Holds {
 protected:
  Copies() : Holds({.chunk_bytes = 16, .min_placed_bytes = 16}) {}

  static Payload floats(std::int64_t count) {
    Payload payload;
    payload.add(Tensor::zeros({count}));
    return payload;
  }

  ChunkCopy take_copy() { return std::exchange(client.copy, std::nullopt).value(); }

  void finish(ChunkCopy copy) {
    copy.run();
    session.on_copied(copy, now, client);
    exchange_messages();
  }

  void abandon(RequestId id) {
    session.abandon([id](const Pending& pending) { return pending.request().id == id; }, now, client);
    exchange_messages();
  }
};

TEST_F(Copies, NoRequestOvertakesACopy) {
  submit(floats(8));
  const ChunkCopy first = take_copy();
  submit();
  finish(first);
  EXPECT_TRUE(admitted().empty());
  finish(take_copy());
  EXPECT_EQ(admitted(), (std::vector<RequestId>{1, 2}));
}

TEST_F(Copies, ARequestThatIsGivenUpKeepsItsBuffersUntilTheCopyEnds) {
  submit(floats(8));
  finish(take_copy());
  const ChunkCopy last = take_copy();
  submit(floats(4));
  abandon(1);
  EXPECT_TRUE(client.finished.empty());
  EXPECT_FALSE(client.copy);
  finish(last);
  ASSERT_EQ(client.finished.size(), 1);
  EXPECT_EQ(client.finished[0]->error.value().outcome(), Outcome::kNotRun);
  finish(take_copy());
  EXPECT_EQ(admitted(), (std::vector<RequestId>{2}));
}

TEST_F(Copies, AReplyIsNeitherAcknowledgedNorHandedBackWhileItIsCopied) {
  const auto acknowledged_by_a_request = [this] {
    auto pending = std::make_unique<PlainRequest>();
    pending->head = std::make_shared<Packet>(Packet{Request{++last_id}, {}});
    pending->deadline = kNever;
    session.enqueue(std::move(pending));
    session.on_enqueued(now, client);
    return std::get<Data>(client.sends.back()).ack;
  };
  submit();
  answer(1, floats(4));
  const ChunkCopy copy = take_copy();
  EXPECT_EQ(acknowledged_by_a_request(), 0);
  abandon(1);
  EXPECT_TRUE(client.finished.empty());
  finish(copy);
  EXPECT_EQ(client.finished.size(), 1);
  EXPECT_EQ(acknowledged_by_a_request(), 1);
}

}  // namespace
}  // namespace tensorhold
