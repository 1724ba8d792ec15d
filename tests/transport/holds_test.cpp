// Payloads that cannot be read yet, between a session and a responder.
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

struct PlainRequest : Pending {
  void drop_writes() override { ADD_FAILURE() << "no owner restarts here"; }
};

class Holds : public testing::Test {
 protected:
  void submit(Payload payload = {}) {
    auto pending = std::make_unique<PlainRequest>();
    pending->head = std::make_shared<Packet>(Packet{Request{++last_id, {}, payload.bytes()}, {}});
    pending->payload = std::move(payload);
    pending->deadline = kNever;
    session.submit(std::move(pending), now, client);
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

  const Time now = Time(1h);
  const Error fault{Code::kUnavailable, "the GPU failed"};
  const Promise<> permit;
  RequestId last_id = 0;
  BufferPool pool;
  Session::Effects client;
  Responder::Effects owner;
  Session session{{.member = "ps-0", .origin = 1, .ttl = 1s}, "a:1", kLimits, pool};
  Responder responder{{.identity = {.members = {{"ps-0", "a:1"}}, .max_payload_bytes = 1000},
                       .limits = kLimits,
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

}  // namespace
}  // namespace tensorhold
