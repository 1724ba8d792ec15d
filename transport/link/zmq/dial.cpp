#include "transport/link/zmq/dial.h"

#include <algorithm>
#include <map>
#include <thread>

#include "transport/link/zmq/connection.h"
#include "transport/link/zmq/socket_dialer.h"
#include "transport/session/open_requesters.h"

namespace tensorhold {
namespace {

std::optional<Welcome> receive_welcome(Link& link) {
  if (std::optional<Error> denial = link.denial()) return Welcome{.refusal = std::move(denial)};
  for (Socket::Received received; link.receive(received);) {
    for (const Message& message : received.messages) {
      if (const auto* welcome = std::get_if<Welcome>(&message)) return *welcome;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string greet(const std::vector<Address>& addresses, const Hello& hello,
                  const std::optional<Credentials>& keys, Duration limit,
                  const std::function<bool(const Discovery&)>& heard) {
  SocketContext context;
  const Doorbell doorbell;
  const PollSet sockets;
  std::map<std::uint32_t, Link> silent;  // by their place in `addresses`
  for (std::uint32_t i = 0; i < addresses.size(); ++i)
    silent.try_emplace(i, context, addresses[i], keys, sockets, i);

  const Message greeting = hello;
  const Time deadline = after(Time::clock::now(), limit);
  Time next_hello;
  Duration backoff = std::chrono::microseconds(250);
  for (Time now = Time::clock::now(); now < deadline; now = Time::clock::now()) {
    if (now >= next_hello) {
      for (auto& [index, link] : silent) link.send({&greeting, 1});
      backoff = std::min<Duration>(backoff * 2, std::chrono::milliseconds(50));
      next_hello = now + backoff;
    }
    for (auto peer = silent.begin(); peer != silent.end();) {
      const std::optional<Welcome> welcome = receive_welcome(peer->second);
      if (welcome && !heard({addresses[peer->first], *welcome})) return "";
      peer = welcome ? silent.erase(peer) : std::next(peer);
    }
    if (silent.empty()) break;
    doorbell.sleep(sockets.descriptor(), until(std::min(next_hello, deadline), now));
    if (const InterruptScope::Check check = ThreadState::current().interrupt_check) check();
  }
  for (const auto& [index, link] : silent) {
    if (std::string obstacle = link.obstacle(); !obstacle.empty()) return obstacle;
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
  auto dialer = std::make_unique<SocketDialer>(config.members, std::move(keys));
  SocketDialer& threads = *dialer;
  const std::shared_ptr<Requester> requester(
      new Requester(std::move(config), std::make_shared<SteadyClock>(), std::move(dialer)), dispose);
  threads.start(*requester);
  note_open(*requester);
  return requester;
}

}  // namespace tensorhold
