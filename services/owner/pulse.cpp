#include "services/owner/pulse.h"

#include <map>

#include "core/async/thread_pool.h"
#include "services/membership/watch.h"
#include "transport/link/zmq/connection.h"
#include "transport/session/framer.h"

namespace tensorhold {
namespace {

constexpr Duration kLongestStall = std::chrono::seconds(10);

// A connection to a host that has vanished looks sound for minutes, and a new host may have its name.
constexpr Duration kRedialPeriod = std::chrono::seconds(5);

struct Line {
  std::unique_ptr<DialingLink> link;
  Time next_redial;
};

}  // namespace

Pulse::Pulse(std::optional<Credentials> keys)
    : connector_(std::make_unique<ZmqConnector>(std::move(keys))),
      thread_(start_thread("th-pulse", [this] { run(); })) {}

Pulse::~Pulse() {
  {
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Pulse::set(std::vector<Beat> beats, bool is_urgent) {
  const std::lock_guard lock(mutex_);
  beats_ = std::move(beats);
  good_until_ = Time::clock::now() + kLongestStall;
  is_urgent_ |= is_urgent;
  if (is_urgent) changed_.notify_one();
}

void Pulse::run() {
  const PollSet unwatched;
  Framer framer;
  std::map<std::string, Line> lines;
  for (std::unique_lock lock(mutex_); !is_stopped_;) {
    const Time now = Time::clock::now();
    const std::vector<Beat> beats = now < good_until_ ? beats_ : std::vector<Beat>();
    is_urgent_ = false;
    lock.unlock();
    std::erase_if(lines, [&beats](const auto& line) {
      return std::ranges::count(beats, line.first, &Beat::address) == 0;
    });
    for (const Beat& beat : beats) {
      Line& line = lines[beat.address];
      try {
        if (!beat.is_answered && now >= line.next_redial) line.link.reset();
        if (!line.link || beat.is_answered) line.next_redial = now + kRedialPeriod;
        if (!line.link) line.link = connector_->dial(Address::parse(beat.address), unwatched, 0);
        line.link->readable();  // which notices a broken connection, and has its name looked up again
        line.link->poll();
        const Message message = beat.message;
        if (!framer.send(*line.link, {&message, 1}) && line.link->denial()) line.link.reset();
      } catch (const Error&) {
        line.link.reset();  // out of descriptors
      }
    }
    lock.lock();
    changed_.wait_until(lock, now + kHeartbeatPeriod, [this] { return is_urgent_ || is_stopped_; });
  }
}

}  // namespace tensorhold
