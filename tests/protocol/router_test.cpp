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

  void locate(MemberIndex, const std::string&) override {}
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

TEST(Router, SendsEachRequestToItsPartitionsHead) {
  Outbox sent;
  View view{1, {{"ps-0", "a:1"}, {"ps-1", "a:2"}}, {}, {1, 0, 1}};
  const auto requester = std::make_shared<Requester>(
      Requester::Config{{.ttl = std::chrono::hours(1)}, std::make_shared<Roster>(view)},
      std::make_shared<SteadyClock>(), std::make_unique<RecordingDialer>(sent));
  const Router router(*requester);
  const auto grant_leases = [&] {
    for (const auto& [owner, message] : std::exchange(sent, {})) {
      const auto& hello = std::get<Hello>(message);
      const LeaseId lease = 10 * view.version + hello.partition.value();
      const Message welcome = Welcome{.term = hello.term,
                                      .lease = lease,
                                      .incarnation = lease,
                                      .view = view,
                                      .window_bytes = 1024,
                                      .window_packets = 8,
                                      .partition = hello.partition};
      requester->on_messages(owner, {&welcome, 1});
    }
    std::map<PartitionId, MemberIndex> reached;
    for (const auto& [owner, message] : std::exchange(sent, {}))
      reached.emplace(
          decode_operation(std::get<Request>(std::get<Data>(message).packet->body).body).partition, owner);
    return reached;
  };
  for (PartitionId partition = 0; partition < 3; ++partition) router.submit(partition, {op::Lookup{"x"}});
  EXPECT_EQ(grant_leases(), (std::map<PartitionId, MemberIndex>{{0, 1}, {1, 0}, {2, 1}}));
  EXPECT_EQ(router.standing(1).lease, 11);

  view.version = 2;
  view.heads[2] = 0;
  const Message news = Welcome{.view = view};
  requester->on_messages(0, {&news, 1});
  EXPECT_EQ(grant_leases(), (std::map<PartitionId, MemberIndex>{{2, 0}}));
  EXPECT_EQ(router.standing(2).lease, 22);
}

}  // namespace
}  // namespace tensorhold
