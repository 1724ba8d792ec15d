#include "transport/dial.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "core/fail.h"
#include "core/thread_pool.h"
#include "transport/socket.h"

namespace tensorhold {
namespace {

// Callers send on their own thread, which saves a hop; only receiving is left to the dialer's.
class SocketDialer final : public Dialer {
 public:
  explicit SocketDialer(const std::vector<Member>& members) {
    for (const Member& member : members)
      links_.push_back({Address::parse(member.address), std::nullopt, false});
  }

  void start(Requester& requester) {
    receiver_ = start_thread("th-client", [this, &requester] { receive(requester); });
    renewer_ = start_thread("th-lease", [this, &requester] { renew(requester); });
  }

  void send(MemberIndex owner, const Message& message) override {
    const std::lock_guard lock(mutex_);
    Link& link = links_[owner];
    if (!link.socket && !open(link)) return;
    link.socket->send(message);
    // Sending may have swallowed the signal that the receiver sleeps on.
    if (!link.has_news && link.socket->readable()) look_at(link);
  }

  void redial(MemberIndex owner) override {
    const std::lock_guard lock(mutex_);
    links_[owner].socket.reset();
  }

  void wake() override { doorbell_.ring(); }

  void stop() override {
    {
      const std::lock_guard lock(mutex_);
      if (std::exchange(stopped_, true)) return;
    }
    doorbell_.ring();
    stopping_.notify_all();
    if (receiver_.joinable()) receiver_.join();
    if (renewer_.joinable()) renewer_.join();
    const std::lock_guard lock(mutex_);
    for (Link& link : links_) link.socket.reset();
    context_.reset();
  }

 private:
  struct Link {
    Address address;
    std::optional<Socket> socket;  // opened at its first message
    bool has_news = false;
  };

  bool open(Link& link) {
    if (stopped_) return false;
    try {
      link.socket = Socket::dial(*context_, link.address);
    } catch (const Error&) {
      return false;  // out of descriptors: to the session, one more lost message
    }
    look_at(link);
    return true;
  }

  void look_at(Link& link) {
    link.has_news = true;
    doorbell_.ring();
  }

  void receive(Requester& requester) {
    std::vector<int> descriptors(requester.config().members.size(), -1);
    std::vector<Message> batch;
    for (;;) {
      for (MemberIndex owner = 0; owner < descriptors.size(); ++owner) {
        collect(owner, descriptors[owner] >= 0, batch);
        if (!batch.empty()) requester.on_messages(owner, batch);
        batch.clear();
      }
      Time next_tick = requester.on_tick();
      {
        const std::lock_guard lock(mutex_);
        if (stopped_) return;
        for (std::size_t i = 0; i < links_.size(); ++i) {
          descriptors[i] = links_[i].socket ? links_[i].socket->descriptor() : -1;
          if (links_[i].has_news) next_tick = Time::min();
        }
      }
      doorbell_.sleep(descriptors, until(next_tick, requester.now()));
    }
  }

  // Takes a bounded batch, so that one busy owner holds up neither the others nor the callers.
  void collect(MemberIndex owner, bool signalled, std::vector<Message>& batch) {
    constexpr int kBatch = 64;
    const std::lock_guard lock(mutex_);
    Link& link = links_[owner];
    link.has_news = (link.has_news || signalled) && link.socket;
    for (int i = 0; link.has_news && i < kBatch; ++i) {
      std::optional<Socket::Received> received = link.socket->receive();
      link.has_news = received.has_value();
      if (received && received->message) batch.push_back(std::move(*received->message));
    }
  }

  void renew(Requester& requester) {
    const Duration period = requester.config().hello.ttl / 4;
    std::unique_lock lock(mutex_);
    while (!stopping_.wait_for(lock, period, [this] { return stopped_; })) {
      lock.unlock();
      requester.renew();
      lock.lock();
    }
  }

  std::optional<SocketContext> context_{std::in_place};
  Doorbell doorbell_;
  std::mutex mutex_;  // guards links_ and stopped_
  std::condition_variable stopping_;
  std::vector<Link> links_;
  bool stopped_ = false;
  std::thread receiver_;
  std::thread renewer_;
};

// Whoever wanted more time has called close(); what is left by now is mostly drops.
constexpr Duration kLastGrace = std::chrono::milliseconds(100);

// Says goodbye for the requesters that are still open at exit(). The last reference to one often goes on
// its own thread, a moment after the caller's, and main() may return in that moment.
class OpenRequesters {
 public:
  static OpenRequesters& instance() {
    static OpenRequesters* const only = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      std::atexit([] { instance().shut_down(); });
      return new OpenRequesters;
    }();
    return *only;
  }

  void add(Requester* requester) {
    const std::lock_guard lock(mutex_);
    open_.insert(requester);
  }

  void remove(Requester* requester) {
    const std::lock_guard lock(mutex_);
    open_.erase(requester);
  }

 private:
  void shut_down() {
    if (!ThreadState::current().may_wait) return;
    const InterruptScope undisturbed(nullptr);
    const std::lock_guard lock(mutex_);
    for (Requester* requester : open_) {
      if (!requester->inherited()) requester->shut_down(kLastGrace);
    }
  }

  std::mutex mutex_;
  std::set<Requester*> open_;
};

std::optional<Welcome> receive_welcome(Socket& socket) {
  while (const std::optional<Socket::Received> received = socket.receive()) {
    if (received->message && std::holds_alternative<Welcome>(*received->message))
      return std::get<Welcome>(*received->message);
  }
  return std::nullopt;
}

}  // namespace

void greet(const std::vector<Address>& addresses, const Hello& hello, Duration limit,
           const std::function<bool(const Discovery&)>& heard) {
  SocketContext context;
  const Doorbell doorbell;
  std::list<std::pair<Address, Socket>> silent;
  for (const Address& address : addresses) silent.emplace_back(address, Socket::dial(context, address));

  const Time deadline = after(Time::clock::now(), limit);
  Time next_hello;
  Duration backoff = std::chrono::microseconds(250);
  for (Time now = Time::clock::now(); now < deadline; now = Time::clock::now()) {
    if (now >= next_hello) {
      for (auto& [address, socket] : silent) socket.send(hello);
      backoff = std::min<Duration>(backoff * 2, std::chrono::milliseconds(50));
      next_hello = now + backoff;
    }
    std::vector<int> descriptors;
    for (auto peer = silent.begin(); peer != silent.end();) {
      const std::optional<Welcome> welcome = receive_welcome(peer->second);
      if (welcome && !heard({peer->first, *welcome})) return;
      if (!welcome) descriptors.push_back(peer->second.descriptor());
      peer = welcome ? silent.erase(peer) : std::next(peer);
    }
    if (silent.empty()) return;
    doorbell.sleep(descriptors, until(std::min(next_hello, deadline), now));
    if (const InterruptScope::Check check = ThreadState::current().interrupt_check) check();
  }
}

std::shared_ptr<Requester> dial(Requester::Config config, bool in_background) {
  const auto dispose = [in_background](Requester* requester) {
    if (requester->inherited()) return;
    const auto end = [requester] {
      const InterruptScope undisturbed(nullptr);
      requester->shut_down(kLastGrace);
      OpenRequesters::instance().remove(requester);
      delete requester;
    };
    if (in_background || !ThreadState::current().may_wait) return std::thread(end).detach();
    end();
  };
  auto dialer = std::make_unique<SocketDialer>(config.members);
  SocketDialer& threads = *dialer;
  const std::shared_ptr<Requester> requester(
      new Requester(std::move(config), std::make_shared<SteadyClock>(), std::move(dialer)), dispose);
  threads.start(*requester);
  OpenRequesters::instance().add(requester.get());
  return requester;
}

}  // namespace tensorhold
