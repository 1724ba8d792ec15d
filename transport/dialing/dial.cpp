#include "transport/dialing/dial.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "core/process.h"
#include "transport/dialing/link_dialer.h"
#include "transport/link/shm/connection.h"
#include "transport/link/zmq/connection.h"
#include "transport/session/framer.h"

namespace tensorhold {
namespace {

// For what is left after the writes: drops, and reads whose results nobody can use.
constexpr Duration kLastGrace = std::chrono::milliseconds(100);

void end_requesters() {
  if (!ThreadState::current().may_wait) return;
  const InterruptScope undisturbed(nullptr);
  finish_all_writes();
  shut_down_all();
}

struct OpenRequesters {
  OpenRequesters() { std::atexit(end_requesters); }

  std::mutex mutex;  // guards `open`
  std::set<Requester*> open;
};

template <class F>
void for_each_open(F visit) {
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  for (Requester* requester : all.open) {
    if (!requester->inherited()) visit(*requester);
  }
}

// From here until close_requester(), exit() finishes the requester's writes and says goodbye for it. The last
// reference to a requester often goes on its own thread, a moment after the caller's, and main() may return
// in that moment.
void note_open(Requester& requester) {
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  all.open.insert(&requester);
}

// Finishes its writes and shuts it down, after which it may be destroyed. Waits, and cannot be interrupted.
void close_requester(Requester& requester) {
  const InterruptScope undisturbed(nullptr);
  requester.writes_barrier().wait_for(kForever);
  requester.shut_down(kLastGrace, Requester::Ending::kImplied);
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  all.open.erase(&requester);
}

std::optional<Welcome> receive_welcome(Framer& framer, DialingLink& link) {
  if (std::optional<Error> denial = link.denial()) return Welcome{.refusal = std::move(denial)};
  for (std::vector<Message> messages; framer.receive(link, messages); messages.clear()) {
    for (const Message& message : messages) {
      if (const auto* welcome = std::get_if<Welcome>(&message)) return *welcome;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string greet(const std::vector<Address>& addresses, const Hello& hello,
                  const std::optional<Credentials>& keys, Duration limit,
                  const std::function<bool(const Discovery&)>& heard) {
  ZmqConnector connector(keys);
  Framer framer;
  const Doorbell doorbell;
  const PollSet links;
  std::map<std::uint32_t, std::unique_ptr<DialingLink>> silent;  // by their place in `addresses`
  for (std::uint32_t i = 0; i < addresses.size(); ++i) silent[i] = connector.dial(addresses[i], links, i);

  const Message greeting = hello;
  const Time deadline = after(Time::clock::now(), limit);
  Time next_hello;
  Duration backoff = std::chrono::microseconds(250);
  for (Time now = Time::clock::now(); now < deadline; now = Time::clock::now()) {
    if (now >= next_hello) {
      for (auto& [index, link] : silent) framer.send(*link, {&greeting, 1});
      backoff = std::min<Duration>(backoff * 2, std::chrono::milliseconds(50));
      next_hello = now + backoff;
    }
    for (auto peer = silent.begin(); peer != silent.end();) {
      const std::optional<Welcome> welcome = receive_welcome(framer, *peer->second);
      if (welcome && !heard({addresses[peer->first], *welcome})) return "";
      peer = welcome ? silent.erase(peer) : std::next(peer);
    }
    if (silent.empty()) break;
    if (std::ranges::all_of(silent, [](const auto& peer) { return peer.second->arm(); })) {
      doorbell.sleep(links.descriptor(), until(std::min(next_hello, deadline), now));
    }
    if (const InterruptScope::Check check = ThreadState::current().interrupt_check) check();
  }
  for (const auto& [index, link] : silent) {
    if (std::string obstacle = link->obstacle(); !obstacle.empty()) return obstacle;
  }
  return "";
}

std::shared_ptr<Requester> dial(Requester::Config config, std::optional<Credentials> keys,
                                bool in_background) {
  const auto dispose = [in_background](Requester* requester) {
    if (requester->inherited()) return;
    const auto end = [requester] {
      close_requester(*requester);
      delete requester;
    };
    if (in_background || !ThreadState::current().may_wait) return std::thread(end).detach();
    end();
  };
  const int io_threads = std::min(core_count(), static_cast<int>(config.roster->present().size()));
  std::unique_ptr<Connector> connector = std::make_unique<ZmqConnector>(std::move(keys), io_threads);
  if (config.reach) connector = std::make_unique<ShmConnector>(std::move(connector));
  auto dialer = std::make_unique<LinkDialer>(std::move(connector));
  LinkDialer& threads = *dialer;
  const std::shared_ptr<Requester> requester(
      new Requester(std::move(config), std::make_shared<SteadyClock>(), std::move(dialer)), dispose);
  threads.start(*requester);
  note_open(*requester);
  return requester;
}

void finish_all_writes() {
  std::vector<Future<>> writes;
  for_each_open([&](Requester& requester) { writes.push_back(requester.writes_barrier()); });
  when_all(writes).wait_for(kForever);
}

void shut_down_all() {
  const InterruptScope undisturbed(nullptr);
  for_each_open([](Requester& requester) { requester.shut_down(kLastGrace, Requester::Ending::kImplied); });
}

}  // namespace tensorhold
