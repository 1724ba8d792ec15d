// What is particular to the link through shared memory. link_test.cpp has the contract that it shares.
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "sim/network.h"
#include "transport/bounds.h"
#include "transport/link/shm/connection.h"
#include "transport/link/shm/listener.h"

namespace tensorhold {
namespace {

std::span<const std::byte> bytes_in(const std::string& text) { return std::as_bytes(std::span(text)); }

// Descriptors and channels' regions, of both ends.
std::pair<std::ptrdiff_t, int> held_by_this_process() {
  int regions = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    regions += line.find("th-link") != std::string::npos ? 1 : 0;
  return {std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}), regions};
}

// Real channels, over the simulator's network. Every frame is a number, which the owner sends back.
class Neighbourhood {
 public:
  struct Client {
    std::unique_ptr<ShmConnection> link;
    Route route;
    int sent = 0;
    std::vector<int> echoes;
  };

  explicit Neighbourhood(std::size_t max_channels = 8, Address address = {"owner"}) {
    owner.emplace(network_.listen("owner", [] {}, always_signalled_.get()), std::move(address), max_channels);
  }

  Client& add_client() {
    const Route route = network_.next_route();
    auto link = std::make_unique<ShmConnection>(network_.dial("client", "owner", [] {}), watched_, 0);
    return clients.emplace_back(Client{std::move(link), route});
  }

  static void send(Client& client) {
    client.link->queue(bytes_in(std::to_string(client.sent++)), {}, {});
    client.link->flush();
  }

  // Delivers what is on the network, but for the frames that it keeps back, and lets every end answer.
  void step() {
    for (const Task& deliver : std::exchange(under_way_, {})) {
      if (chance(lateness)) {
        under_way_.push_back(deliver);
      } else {
        deliver();
      }
    }
    FrameBatch batch;
    for (owner->on_signal(); owner->readable(); owner->flush()) {
      if (!owner->receive(batch)) continue;
      for (const Frame& frame : batch.frames) owner->queue(frame.header, {}, batch.route);
    }
    for (Client& client : clients) {
      // Once for the channel, and once for the network.
      for (int i = 0; i < 2; ++i) client.link->on_signal();
      while (client.link->receive(batch)) {
        for (const Frame& frame : batch.frames) {
          client.echoes.push_back(
              std::stoi({reinterpret_cast<const char*>(frame.header.data()), frame.header.size()}));
        }
      }
    }
  }

  // Far more steps than a move takes.
  void talk() {
    for (int i = 0; i < 20; ++i) {
      std::ranges::for_each(clients, send);
      step();
    }
    for (int i = 0; i < 4; ++i) step();
  }

  bool chance(double probability) { return std::bernoulli_distribution(probability)(random); }

  std::mt19937 random;
  double loss = 0;
  double duplication = 0;
  double lateness = 0;

 private:
  const Descriptor always_signalled_{eventfd(1, EFD_CLOEXEC)};
  const PollSet watched_;
  std::vector<Task> under_way_;
  sim::Network network_{[this](const auto&, const auto&, const Task& deliver) {
    if (!chance(loss)) under_way_.push_back(deliver);
    while (chance(duplication)) under_way_.push_back(deliver);
  }};

 public:
  std::optional<ShmListener> owner;
  std::deque<Client> clients;
};

void expect_every_echo_in_order(const Neighbourhood::Client& client) {
  ASSERT_EQ(std::ssize(client.echoes), client.sent);
  for (int i = 0; i < client.sent; ++i) ASSERT_EQ(client.echoes[i], i);
}

TEST(ShmLink, AMoveInTheMiddleOfTrafficLosesAndReordersNothing) {
  Neighbourhood hood;
  const auto& client = hood.add_client();
  hood.talk();
  EXPECT_TRUE(client.link->has_moved());
  EXPECT_TRUE(hood.owner->has_moved(client.route));
  expect_every_echo_in_order(client);
}

TEST(ShmLink, AClientThatDialledAProxyStaysOnTheNetwork) {
  Neighbourhood hood(8, {"owner", 1});
  const auto& client = hood.add_client();
  hood.talk();
  EXPECT_FALSE(client.link->has_moved());
  expect_every_echo_in_order(client);
}

TEST(ShmLink, ClientsBeyondTheLimitStayOnTheNetwork) {
  Neighbourhood hood(3);
  for (int i = 0; i < 5; ++i) hood.add_client();
  hood.talk();
  EXPECT_EQ(std::ranges::count_if(hood.clients, [](auto& each) { return each.link->has_moved(); }), 3);
  std::ranges::for_each(hood.clients, expect_every_echo_in_order);
}

TEST(ShmLink, ClientsThatHaveGoneLeaveNoRegionAndNoDescriptor) {
  Neighbourhood hood;
  const auto before = held_by_this_process();
  for (int i = 0; i < 5; ++i) hood.add_client();
  hood.talk();
  EXPECT_EQ(held_by_this_process(), std::pair(before.first + 10, before.second + 10));
  hood.clients.clear();
  hood.step();
  EXPECT_EQ(held_by_this_process(), before);
}

TEST(ShmLink, AnyWeatherDuringTheMoveLeavesALinkThatWorks) {
  int moved = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Neighbourhood hood;
    hood.random.seed(seed);
    auto& client = hood.add_client();
    hood.loss = hood.duplication = hood.lateness = 0.2;
    hood.talk();

    hood.loss = hood.duplication = hood.lateness = 0;
    hood.talk();
    client.link->redial();  // as a session does when its owner is silent
    hood.talk();
    client.echoes.clear();
    client.sent = 0;
    hood.talk();
    expect_every_echo_in_order(client);
    moved += client.link->has_moved() ? 1 : 0;
  }
  EXPECT_GT(moved, 0);
}

// A client of the test's own making, which can leave the script.
class ShmHandshake : public testing::Test {
 protected:
  std::vector<Handshake> answers() {
    FrameBatch batch;
    for (owner.on_signal(); owner.readable();) owner.receive(batch);
    return client->receive(batch) ? take_handshakes(batch.frames) : std::vector<Handshake>();
  }

  std::vector<Handshake> ask_from(std::uint64_t place) {
    Handshake{.place = place, .address = {"owner:0"}}.queue_on(*client);
    client->flush();
    return answers();
  }

  const Descriptor always_signalled{eventfd(1, EFD_CLOEXEC)};
  const PollSet watched;
  sim::Network network{[](const auto&, const auto&, const Task& deliver) { deliver(); }};
  ShmListener owner{network.listen("owner", [] {}, always_signalled.get()), {"owner"}, 8};
  const Route route = network.next_route();
  const std::unique_ptr<DialingLink> client = network.dial("client", "owner", [] {});
};

TEST_F(ShmHandshake, AClientElsewhereGetsNoToken) { EXPECT_TRUE(ask_from(own_place() + 1).empty()); }

TEST_F(ShmHandshake, OnlyTheTokenOpensAChannel) {
  const Handshake invite = ask_from(own_place()).at(0);
  const auto stranger = ShmChannel::offer(invite.drop_box, invite.token + 1, watched, 0);
  EXPECT_TRUE(answers().empty());
  EXPECT_FALSE(owner.has_moved(route));
  stranger->on_signal();
  EXPECT_TRUE(stranger->ended());

  const auto invited = ShmChannel::offer(invite.drop_box, invite.token, watched, 0);
  EXPECT_EQ(answers().at(0).step, Handshake::Step::kMoved);
  EXPECT_TRUE(owner.has_moved(route));
}

TEST_F(ShmHandshake, DescriptorsOfTheWrongKindAreRefusedAndUseUpTheToken) {
  const Handshake invite = ask_from(own_place()).at(0);
  const auto before = held_by_this_process();
  const std::array wrong = {always_signalled.get(), always_signalled.get()};
  ASSERT_TRUE(DropBox::drop(DropBox::reach(invite.drop_box), invite.token, wrong));
  ASSERT_TRUE(ShmChannel::offer(invite.drop_box, invite.token, watched, 0));
  EXPECT_TRUE(answers().empty());
  EXPECT_EQ(held_by_this_process(), before);
}

class ShmPipe : public testing::Test {
 protected:
  void SetUp() override { reader.open(); }

  void send(const std::string& header) {
    writer.queue(bytes_in(header), {});
    writer.flush();
  }

  const std::unique_ptr<Pipe> pipe = std::make_unique<Pipe>();
  int reader_wakes = 0;
  PipeWriter writer{*pipe, [this] { ++reader_wakes; }};
  PipeReader reader{*pipe, [] {}};
  std::vector<Frame> frames;
};

TEST_F(ShmPipe, OnlyASleeperIsWokenAndOnlyOnce) {
  send("awake");
  EXPECT_TRUE(reader.receive(frames));
  EXPECT_TRUE(reader.arm());
  reader.disarm();
  send("polling");
  EXPECT_TRUE(reader.receive(frames));
  EXPECT_EQ(reader_wakes, 0);
  EXPECT_TRUE(reader.arm());
  send("asleep");
  send("being woken");
  EXPECT_EQ(reader_wakes, 1);
}

TEST_F(ShmPipe, AWriterCannotChangeAFrameThatWasReceived) {
  const std::string text = "checked";
  writer.queue(bytes_in(text), {bytes_in(text)});
  writer.flush();
  ASSERT_TRUE(reader.receive(frames));
  pipe->ring.fill(std::byte{0xff});
  EXPECT_TRUE(std::ranges::equal(frames.at(0).header, bytes_in(text)));
  EXPECT_TRUE(std::ranges::equal(frames.at(0).payload.bytes, bytes_in(text)));
}

TEST_F(ShmPipe, APositionBeyondTheRingSpoilsIt) {
  pipe->written = Pipe::kRingBytes + 1;
  EXPECT_FALSE(reader.receive(frames));
  EXPECT_TRUE(reader.is_spoiled());
}

TEST_F(ShmPipe, ASizeBeyondTheLimitSpoilsIt) {
  send("honest");
  pipe->ring.fill(std::byte{0xff});
  EXPECT_FALSE(reader.receive(frames));
  EXPECT_TRUE(reader.is_spoiled());
}

TEST_F(ShmPipe, TheBacklogForAReaderThatHasStoppedIsBounded) {
  const auto chunk = std::make_shared<std::string>(1 << 20, 'x');
  std::size_t taken = 0;
  while (taken < 1000 && writer.queue(bytes_in("header"), {bytes_in(*chunk), chunk})) ++taken;
  EXPECT_EQ(taken * chunk->size(), 4 * kMaxFrameBytes);
}

TEST(Polling, APollInVainStartsAPauseThatGrows) {
  Poller poller;
  EXPECT_TRUE(poller.pays_off(Time::clock::now()));
  Time start;
  for (int i = 0; i < 12; ++i) {
    start = Time::clock::now();
    EXPECT_FALSE(poller.poll(start, [] { return false; }));
    EXPECT_FALSE(poller.pays_off(start));
  }
  EXPECT_FALSE(poller.pays_off(start + std::chrono::milliseconds(399)));
  EXPECT_TRUE(poller.pays_off(Time::clock::now() + std::chrono::milliseconds(400)));
}

}  // namespace
}  // namespace tensorhold
