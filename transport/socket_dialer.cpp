#include "transport/socket_dialer.h"

#include <algorithm>

#include "core/thread_pool.h"

namespace tensorhold {
namespace {

// After this a hop no longer matters, and the caller has interrupts to look out for.
constexpr Duration kLongestLoan = std::chrono::milliseconds(40);

// So that one busy owner holds up neither the others nor the callers.
constexpr int kMessagesPerBatch = 64;

}  // namespace

SocketDialer::SocketDialer(const std::vector<Member>& members, std::optional<Credentials> keys)
    : keys_(std::move(keys)) {
  for (const Member& member : members) {
    links_.push_back({Address::parse(member.address), std::nullopt, false});
  }
  unless_lent_.add(sockets_.descriptor(), 0);
}

void SocketDialer::start(Requester& requester) {
  requester_ = &requester;
  thread_ = start_thread("th-client", [this] { run(); });
  renewer_ = start_thread("th-lease", [this] { renew(); });
}

void SocketDialer::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
  }
  own_bell_.ring();
  stopping_.notify_all();
  if (thread_.joinable()) thread_.join();
  if (renewer_.joinable()) renewer_.join();
  const std::lock_guard lock(mutex_);
  for (Link& link : links_) close(link);
  context_.reset();
}

// --- Sending ---

void SocketDialer::send(MemberIndex owner, std::span<const Message> messages) {
  const std::lock_guard lock(mutex_);
  Link& link = links_[owner];
  if (link.denial || (!link.socket && !open(owner))) return;
  for (const Message& message : messages) link.socket->queue(message);
  const bool taken = link.socket->flush();
  // Sending may have swallowed the signal that the receiver sleeps on.
  if (!link.has_news && link.socket->readable()) announce(link);
  if (!taken) look_for_denial(link);
}

void SocketDialer::look_for_denial(Link& link) {
  try {
    link.denial = link.socket->denial();
  } catch (const Error&) {
    return;  // out of descriptors; the next message looks again
  }
  if (!link.denial) return;
  close(link);
  announce(link);
}

void SocketDialer::redial(MemberIndex owner) {
  const std::lock_guard lock(mutex_);
  Link& link = links_[owner];
  if (!link.socket) return;
  // A connection that stands may only be slow, and cutting it would lose the chunk on its way.
  if (!link.socket->connected()) {
    close(link);
  } else if (link.socket->readable()) {
    announce(link);
  }
}

bool SocketDialer::open(MemberIndex owner) {
  if (stopped_) return false;
  Link& link = links_[owner];
  try {
    Socket socket = Socket::dial(*context_, link.address, keys_);
    sockets_.add(socket.descriptor(), owner);
    link.socket = std::move(socket);
  } catch (const Error&) {
    return false;  // out of descriptors: to the session, one more lost message
  }
  return true;
}

void SocketDialer::close(Link& link) {
  if (link.socket) sockets_.remove(link.socket->descriptor());
  link.socket.reset();
  link.has_news = false;
}

void SocketDialer::announce(Link& link) {
  link.has_news = true;
  (lent_ ? *callers_bell_ : own_bell_).ring();
}

// --- Receiving ---

void SocketDialer::run() {
  for (bool signalled = false;;) {
    bool more = false;
    if (const std::unique_lock turn(receiving_, std::try_to_lock); turn) more = receive(signalled);
    const Time next_tick = requester_->on_tick();
    if (const std::lock_guard lock(mutex_); stopped_) return;
    signalled = own_bell_.sleep(unless_lent_.descriptor(),
                                more ? Duration::zero() : until(next_tick, requester_->now()));
  }
}

void SocketDialer::lend_thread(detail::FutureCore& future) {
  std::unique_lock turn(receiving_, std::try_to_lock);
  if (!turn) return;
  std::unique_lock lock(mutex_);
  lent_ = true;
  unless_lent_.mute(sockets_.descriptor(), true);
  lock.unlock();
  future.add_callback([bell = callers_bell_, caller = std::this_thread::get_id()](const auto&) {
    if (std::this_thread::get_id() != caller) bell->ring();  // its deadline, or close()
  });

  const Time end = requester_->now() + kLongestLoan;
  for (bool signalled = false;;) {
    const bool more = receive(signalled);
    const Duration left = until(end, requester_->now());
    if (future.done() || left == Duration::zero()) break;
    signalled = callers_bell_->sleep(sockets_.descriptor(), more ? Duration::zero() : left);
  }

  // The turn ends under the lock: the next caller's loan starts after this one's end, and the dialer's thread
  // gets the turn if it is woken for it.
  lock.lock();
  lent_ = false;
  turn.unlock();
  unless_lent_.mute(sockets_.descriptor(), false);
  if (std::ranges::any_of(links_, &Link::has_news)) own_bell_.ring();
}

// One batch from each socket that has news. True if one may have more.
bool SocketDialer::receive(bool signalled) {
  due_.clear();
  {
    const std::lock_guard lock(mutex_);
    if (signalled) sockets_.for_each_readable([this](MemberIndex owner) { links_[owner].has_news = true; });
    for (MemberIndex owner = 0; owner < links_.size(); ++owner) {
      if (links_[owner].has_news) due_.push_back(owner);
    }
  }
  bool more = false;
  for (const MemberIndex owner : due_) {
    std::optional<Error> denial;
    more |= collect(owner, denial);
    if (denial) requester_->on_denied(owner, *denial);
    if (!batch_.empty()) requester_->on_messages(owner, batch_);
    batch_.clear();
  }
  return more;
}

bool SocketDialer::collect(MemberIndex owner, std::optional<Error>& denial) {
  const std::lock_guard lock(mutex_);
  Link& link = links_[owner];
  denial = std::exchange(link.denial, std::nullopt);
  if (!link.socket) link.has_news = false;
  for (int i = 0; link.has_news && i < kMessagesPerBatch && std::ssize(batch_) < kMessagesPerBatch; ++i) {
    link.has_news = link.socket->receive(received_);
    std::ranges::move(received_.messages, std::back_inserter(batch_));
  }
  return link.has_news;
}

void SocketDialer::renew() {
  const Duration period = requester_->config().hello.ttl / 4;
  std::unique_lock lock(mutex_);
  while (!stopping_.wait_for(lock, period, [this] { return stopped_; })) {
    lock.unlock();
    requester_->renew();
    lock.lock();
  }
}

}  // namespace tensorhold
