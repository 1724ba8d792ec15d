// Tagged checkpoints that arrive from other copies, several at a time.
#include <gtest/gtest.h>

#include "services/checkpoint/data_directory.h"
#include "sim/fake_disk.h"
#include "support/errors.h"

namespace tensorhold::sim {
namespace {

TEST(Deliveries, BothNeighboursMaySendAtOnceAndANewDeliveryEndsTheLastFromItsSide) {
  const auto disk = std::make_shared<FakeDisk>(1);
  DataDirectory sender(disk, "/sender", {{"ps-0"}});
  DataDirectory receiver(disk, "/receiver", {{"ps-0"}});
  const auto send = [&](std::uint64_t delivery) {
    sender.begin({.id = delivery, .tag = std::to_string(delivery), .cause = "request"}, {});
    const std::uint64_t number = sender.commit().number;
    receiver.begin_receiving(delivery);
    for (const auto& [name, size] : sender.files_of(number)) {
      std::vector<std::byte> bytes(size);
      sender.read_file(number, name, 0, bytes);
      receiver.receive_file(delivery, name, 0, bytes);
    }
  };
  for (const std::uint64_t delivery : {2, 4, 5}) send(delivery);
  EXPECT_TRUE(fails_with([&] { receiver.keep_received(2); }, Code::kStale));
  receiver.keep_received(4);
  receiver.keep_received(5);
  ASSERT_EQ(receiver.entries().size(), 2);
  EXPECT_EQ(receiver.entries()[0].heading.tag, "5");
  EXPECT_EQ(receiver.entries()[1].heading.tag, "4");
}

}  // namespace
}  // namespace tensorhold::sim
