// The contract of link.h, for every implementation. A new link adds a rig to `Rigs`.
#include "transport/link/link.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>

#include "sim/network.h"
#include "transport/bounds.h"
#include "transport/link/polling.h"
#include "transport/link/shm/connection.h"
#include "transport/link/shm/listener.h"
#include "transport/link/zmq/connection.h"
#include "transport/serving/zmq_listener.h"
#include "transport/session/framer.h"

namespace tensorhold {
namespace {

constexpr Duration kPatience = std::chrono::seconds(20);
constexpr Duration kMoment = std::chrono::milliseconds(5);

// A rig makes links to one address. Its sleeps give false if the link did not signal within `limit`.
class ZmqRig {
 public:
  std::unique_ptr<ListeningLink> listen() {
    auto listener = std::make_unique<ZmqListener>(address);
    address.port = listener->port();
    return listener;
  }
  std::unique_ptr<DialingLink> dial() { return connector_.dial(address, dialed, 0); }

  // Whether a link whose frames arrive has also taken the way that the rig is for.
  static bool has_settled(DialingLink&) { return true; }

  bool owner_sleeps(ListeningLink& link, Duration limit) { return bell_.sleep(link.descriptor(), limit); }
  bool client_sleeps(Duration limit) { return bell_.sleep(dialed.descriptor(), limit); }

 protected:
  Address address{"127.0.0.1", 0};
  PollSet dialed;

 private:
  ZmqConnector connector_{std::nullopt};
  Doorbell bell_;
};

class ShmRig : public ZmqRig {
 public:
  std::unique_ptr<ListeningLink> listen() {
    std::unique_ptr<ListeningLink> network = ZmqRig::listen();
    return std::make_unique<ShmListener>(std::move(network), address, ShmListener::affordable_channels());
  }
  std::unique_ptr<DialingLink> dial() { return std::make_unique<ShmConnection>(ZmqRig::dial(), dialed, 0); }

  static bool has_settled(DialingLink& link) { return dynamic_cast<ShmConnection&>(link).has_moved(); }
};

// Frames arrive while somebody sleeps.
class SimRig {
 public:
  std::unique_ptr<ListeningLink> listen() {
    return network_.listen("owner", [this] { owner_woken_ = true; });
  }
  std::unique_ptr<DialingLink> dial() {
    return network_.dial("client", "owner", [this] { client_woken_ = true; });
  }

  static bool has_settled(DialingLink&) { return true; }

  bool owner_sleeps(ListeningLink&, Duration) { return sleep(owner_woken_); }
  bool client_sleeps(Duration) { return sleep(client_woken_); }

 private:
  bool sleep(bool& woken) {
    for (const Task& deliver : std::exchange(under_way_, {})) deliver();
    return std::exchange(woken, false);
  }

  sim::Network network_{[this](const auto&, const auto&, const Task& task) { under_way_.push_back(task); }};
  std::vector<Task> under_way_;
  bool owner_woken_ = false;
  bool client_woken_ = false;
};

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Buffer patterned(std::size_t size) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(size);
  for (std::size_t i = 0; i < size; ++i) (*bytes)[i] = static_cast<std::byte>(i % 251);
  return {*bytes, bytes};
}

void queue_text(Link& link, std::string header, const Buffer& payload = {}, const Route& to = {}) {
  link.queue(std::as_bytes(std::span(header)), payload, to);
  header.assign(header.size(), '!');  // the link must have its own copy
}

template <class Rig>
class LinkContract : public testing::Test {
 protected:
  struct Got {
    Route route;
    std::string header;
    Buffer payload;
  };

  // Sleeps only as Note [Sleeping on a link] allows, so a missing signal fails the test.
  bool sleep_on(Link& link, Duration limit) {
    if (!link.arm()) return true;
    if (!(&link == owner.get() ? rig.owner_sleeps(*owner, limit) : rig.client_sleeps(limit))) return false;
    link.on_signal();
    return true;
  }

  // Receives all that has come, and keeps it for next(). Knocks are answered, or dropped.
  std::deque<Got>& unread_of(Link& link) { return unread.try_emplace(&link).first->second; }

  void collect(Link& link) {
    for (FrameBatch batch; link.receive(batch);) {
      for (const Frame& frame : batch.frames) {
        std::string header = text_of(frame.header);
        if (header == "knock" && &link == owner.get()) {
          knocked = true;
          queue_text(link, "knock", {}, batch.route);
          link.flush();
        }
        if (header != "knock") unread_of(link).push_back({batch.route, std::move(header), frame.payload});
      }
    }
  }

  // A `sender` that has had to keep frames back goes on only when it is signalled.
  Got next(Link& link, Link* sender = nullptr) {
    std::deque<Got>& waiting = unread_of(link);
    for (collect(link); waiting.empty(); collect(link)) {
      if (sender != nullptr) sleep_on(*sender, {});
      if (!sleep_on(link, kPatience)) throw std::runtime_error("no frame came, or no signal");
    }
    Got got = std::move(waiting.front());
    waiting.pop_front();
    return got;
  }

  // Frames are lost until the connection stands, so this knocks until one arrives. Gives the link's route.
  Route connect(DialingLink& link) {
    const Time deadline = Time::clock::now() + kPatience;
    for (knocked = false; !knocked || !Rig::has_settled(link); collect(*owner)) {
      if (Time::clock::now() > deadline) throw std::runtime_error("no connection");
      sleep_on(link, {});
      collect(link);
      queue_text(link, "knock");
      link.flush();
      sleep_on(*owner, kMoment);
    }
    queue_text(link, "connected");
    link.flush();
    Route found = next(*owner).route;
    queue_text(*owner, "connected", {}, found);
    owner->flush();
    next(link);
    return found;
  }

  Rig rig;
  std::unique_ptr<ListeningLink> owner = rig.listen();
  std::unique_ptr<DialingLink> client = rig.dial();
  std::map<const Link*, std::deque<Got>> unread;
  bool knocked = false;
  Route route = connect(*client);
};

using Rigs = testing::Types<ZmqRig, ShmRig, SimRig>;
TYPED_TEST_SUITE(LinkContract, Rigs, );

TYPED_TEST(LinkContract, FramesOfAnySizeArriveWholeInBothDirections) {
  const std::vector<std::size_t> sizes = {0, 1, 33, 0, 34, 4095, 4096, 40'000, 1 << 20, 0};
  const auto expect_all_pass = [&](Link& from, const Route& to, Link& receiver) {
    for (const std::size_t size : sizes) queue_text(from, std::string(size + 1, 'h'), patterned(size), to);
    EXPECT_TRUE(from.flush());
    std::vector<typename TestFixture::Got> all;  // payloads outlast later calls of receive()
    while (all.size() < sizes.size()) all.push_back(this->next(receiver, &from));
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      EXPECT_TRUE(all[i].header == std::string(sizes[i] + 1, 'h')) << sizes[i];
      EXPECT_TRUE(text_of(all[i].payload.bytes) == text_of(patterned(sizes[i]).bytes)) << sizes[i];
    }
  };
  expect_all_pass(*this->client, {}, *this->owner);
  expect_all_pass(*this->owner, this->route, *this->client);
}

TYPED_TEST(LinkContract, ASoundConnectionKeepsTheOrderOfManyShortFrames) {
  for (int i = 0; i < 10'000; ++i) queue_text(*this->client, std::to_string(i));
  this->client->flush();
  for (int i = 0; i < 10'000; ++i) {
    ASSERT_EQ(this->next(*this->owner, this->client.get()).header, std::to_string(i));
  }
}

TYPED_TEST(LinkContract, EachReplyFollowsItsRoute) {
  const std::unique_ptr<DialingLink> other = this->rig.dial();
  const Route other_route = this->connect(*other);
  ASSERT_NE(other_route, this->route);
  queue_text(*this->owner, "first", {}, this->route);
  queue_text(*this->owner, "other", {}, other_route);
  queue_text(*this->owner, "second", {}, this->route);
  this->owner->flush();
  EXPECT_EQ(this->next(*other).header, "other");
  EXPECT_EQ(this->next(*this->client).header, "first");
  EXPECT_EQ(this->next(*this->client).header, "second");
}

TYPED_TEST(LinkContract, AFrameForAClientThatHasGoneHoldsUpNoOther) {
  const Route gone = this->connect(*this->rig.dial());
  queue_text(*this->owner, "lost", patterned(8192), gone);
  queue_text(*this->owner, "kept", {}, this->route);
  this->owner->flush();
  EXPECT_EQ(this->next(*this->client).header, "kept");
}

TYPED_TEST(LinkContract, ALargePayloadIsSharedAndThenReleased) {
  // A link that copies never keeps it. One that shares may have sent it already, on a thread of its own.
  std::weak_ptr<const void> memory;
  bool was_kept = false;
  for (int attempt = 0; attempt < 1000 && !was_kept; ++attempt) {
    Buffer payload = patterned(8192);
    memory = payload.keep;
    queue_text(*this->client, "large", std::exchange(payload, {}));
    was_kept = !memory.expired();
    this->client->flush();
    EXPECT_EQ(this->next(*this->owner).payload.bytes.size(), 8192);
  }
  EXPECT_TRUE(was_kept) << "the link makes copies";

  const Time deadline = Time::clock::now() + kPatience;
  for (FrameBatch batch;
       !this->owner->receive(batch) && !memory.expired() && Time::clock::now() < deadline;) {
    this->sleep_on(*this->owner, kMoment);
  }
  EXPECT_TRUE(memory.expired());
}

TYPED_TEST(LinkContract, ReadableTellsOfAFrameAndLeavesIt) {
  EXPECT_FALSE(this->client->readable());
  queue_text(*this->owner, "news", {}, this->route);
  this->owner->flush();
  while (!this->client->readable()) ASSERT_TRUE(this->sleep_on(*this->client, kPatience));
  EXPECT_EQ(this->next(*this->client).header, "news");
  EXPECT_FALSE(this->client->readable());
  EXPECT_FALSE(this->client->denial());
}

TYPED_TEST(LinkContract, AClientReachesTheNextOwnerAtItsAddress) {
  this->owner.reset();
  this->owner = this->rig.listen();
  queue_text(*this->owner, "back", {}, this->connect(*this->client));
  this->owner->flush();
  EXPECT_EQ(this->next(*this->client).header, "back");
}

TYPED_TEST(LinkContract, AnOversizedFrameIsLostAndTheLinkRecovers) {
  const auto bytes = std::make_shared<std::string>(kMaxFrameBytes + 1, 'x');
  queue_text(*this->client, "oversized", {std::as_bytes(std::span(*bytes)), bytes});
  this->client->flush();
  const Time deadline = Time::clock::now() + kPatience;
  FrameBatch batch;
  for (; !this->owner->receive(batch); this->sleep_on(*this->owner, kMoment)) {
    ASSERT_LT(Time::clock::now(), deadline);
    queue_text(*this->client, "after");
    this->client->flush();
  }
  EXPECT_EQ(text_of(batch.frames.at(0).header), "after");
}

TYPED_TEST(LinkContract, AFramerPassesMessagesAndCountsOtherFrames) {
  Framer framer;
  queue_text(*this->client, "no message");
  const Message bye = Bye{7};
  framer.send(*this->client, {&bye, 1});
  std::vector<Message> messages;
  std::size_t malformed = 0;
  while (messages.empty()) {
    if (!framer.receive(*this->owner, messages)) {
      ASSERT_TRUE(this->sleep_on(*this->owner, kPatience));
    }
    malformed += framer.malformed();
  }
  EXPECT_EQ(std::get<Bye>(messages.at(0)).lease, 7);
  EXPECT_EQ(framer.route(), this->route);
  EXPECT_EQ(malformed, 1);
}

}  // namespace
}  // namespace tensorhold
