#include "protocol/router.h"

#include <gtest/gtest.h>

#include <chrono>
#include <map>
#include <utility>
#include <vector>

#include "protocol/codec/body.h"

namespace tensorhold {
namespace {

using Outbox = std::vector<std::pair<MemberIndex, Message>>;

class RecordingDialer final : public Dialer {
 public:
  explicit RecordingDialer(Outbox& sent) : sent_(sent) {}

  void send(MemberIndex owner, std::span<const Message> messages) override {
    for (const Message& message : messages) sent_.emplace_back(owner, message);
  }
  void redial(MemberIndex) override {}
  void wake() override {}
  void lend_thread(detail::FutureCore&, bool) override {}
  void stop() override {}

 private:
  Outbox& sent_;
};

TEST(Router, SendsEachRequestToItsPartitionsHeadWithItsNumber) {
  Outbox sent;
  const auto requester = std::make_shared<Requester>(
      Requester::Config{{.ttl = std::chrono::hours(1)}, {{"ps-0", "a:1"}, {"ps-1", "a:2"}}},
      std::make_shared<SteadyClock>(), std::make_unique<RecordingDialer>(sent));
  const PartitionMap partitions({{1, 0}, {0, 1}, {1}});
  const Router router(partitions, *requester);
  for (PartitionId partition = 0; partition < partitions.size(); ++partition) {
    router.submit(partition, {op::Lookup{"x"}});
  }
  for (const auto& [owner, hello] : std::exchange(sent, {})) {
    const Message welcome = Welcome{
        .term = std::get<Hello>(hello).term, .lease = 10 + owner, .window_bytes = 1024, .window_packets = 8};
    requester->on_messages(owner, {&welcome, 1});
  }

  std::map<PartitionId, MemberIndex> reached;
  for (const auto& [owner, message] : sent) {
    const auto& request = std::get<Request>(std::get<Data>(message).packet->body);
    reached.emplace(decode_operation(request.body).partition, owner);
  }
  EXPECT_EQ(reached, (std::map<PartitionId, MemberIndex>{{0, 1}, {1, 0}, {2, 1}}));
  EXPECT_EQ(router.standing(0).lease, 11);
  EXPECT_EQ(router.standing(1).lease, 10);
}

}  // namespace
}  // namespace tensorhold
