#include "transport/dialing/link_dialer.h"

#include <algorithm>

#include "core/async/thread_pool.h"
#include "transport/session/outbox.h"

namespace tensorhold {
namespace {

// After this long, a change of thread no longer matters, and the caller must look out for interrupts.
constexpr Duration kLongestLoan = std::chrono::milliseconds(40);

// So that one busy owner holds up neither the others nor the callers.
constexpr int kMessagesPerBatch = 64;

}  // namespace

LinkDialer::LinkDialer(std::unique_ptr<Connector> connector) : connector_(std::move(connector)) {
  unless_lent_.add(links_.descriptor(), 0);
}

void LinkDialer::start(Requester& requester) {
  requester_ = &requester;
  thread_ = start_thread("th-client", [this] { run(); });
  renewer_ = start_thread("th-lease", [this] { renew(); });
}

void LinkDialer::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
  }
  own_bell_.ring();
  stopping_.notify_all();
  if (thread_.joinable()) thread_.join();
  if (renewer_.joinable()) renewer_.join();
  const std::lock_guard lock(mutex_);
  for (Peer& peer : peers_) peer.link.reset();
  connector_.reset();
}

// --- Sending ---

void LinkDialer::locate(MemberIndex owner, const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (owner >= peers_.size()) peers_.resize(owner + 1);
  peers_[owner] = {.address = address.empty() ? std::nullopt : std::optional(Address::parse(address))};
}

// Opens the link if need be, calls `use` on it, and wakes whoever must act on the result. Needs the lock.
template <class F>
void LinkDialer::with_link(MemberIndex owner, F use) {
  Peer& peer = peers_[owner];
  if (stopped_ || peer.denial || !peer.address) return;
  try {
    if (!peer.link) peer.link = connector_->dial(*peer.address, links_, owner);
    use(*peer.link);
  } catch (const Error&) {
    peer.link.reset();  // out of descriptors: to the session, one more lost message
    return;
  }
  if (peer.denial) peer.link.reset();
  // The use may have swallowed the signal. See Note [Sleeping on a link].
  if (peer.denial || (!peer.has_news && !peer.polled && !peer.link->arm())) announce(peer);
  if (peer.link) poll_by(peer.link->next_poll());
}

void LinkDialer::send(MemberIndex owner, std::span<const Message> messages) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(lent_since_send_, false)) {
    for (Peer& peer : peers_) peer.asked = false;
  }
  peers_[owner].asked = true;
  with_link(owner, [&](DialingLink& link) {
    if (!framer_.send(link, messages)) peers_[owner].denial = link.denial();
  });
}

void LinkDialer::redial(MemberIndex owner) {
  const std::lock_guard lock(mutex_);
  with_link(owner, [](DialingLink& link) { link.redial(); });
}

void LinkDialer::announce(Peer& peer) {
  peer.has_news = true;
  if (lent_ || !is_caller_expected()) (lent_ ? *callers_bell_ : own_bell_).ring();
}

// --- Connecting ---

void LinkDialer::poll_by(Time time) {
  if (time >= next_poll_) return;
  next_poll_ = time;
  own_bell_.ring();
}

// Needs the lock.
void LinkDialer::poll_links(Time now) {
  if (now < next_poll_) return;
  Time next = kNever;
  for (MemberIndex owner = 0; owner < peers_.size(); ++owner) {
    const std::unique_ptr<DialingLink>& link = peers_[owner].link;
    if (link && now >= link->next_poll()) with_link(owner, [](DialingLink& searching) { searching.poll(); });
    if (link) next = std::min(next, link->next_poll());
  }
  next_poll_ = next;
}

// --- Receiving ---

void LinkDialer::run() {
  for (bool signalled = false;;) {
    bool more = false;
    if (!is_caller_expected()) {
      if (const std::unique_lock turn(receiving_, std::try_to_lock); turn) more = receive(signalled);
    }
    const Time next_tick = requester_->on_tick();
    std::unique_lock lock(mutex_);
    if (stopped_) return;
    const Time now = requester_->now();
    if (signalled && (lent_ || is_caller_expected())) mute(true);  // the caller then looks at the descriptors
    if (now >= expected_by_.load()) {
      expected_by_ = kNever;
      if (!lent_) more |= !take_links_back();
    }
    poll_links(now);
    const Time due = std::min({next_tick, next_poll_, expected_by_.load()});
    const Duration sleep = more ? Duration::zero() : until(due, now);
    lock.unlock();
    signalled = own_bell_.sleep(unless_lent_.descriptor(), sleep);
  }
}

// One batch from each link that has news or is polled. True if one may have more.
bool LinkDialer::receive(bool signalled) {
  std::unique_lock lock(mutex_);
  if (signalled) {
    links_.for_each_readable([this](MemberIndex owner) {
      Peer& peer = peers_[owner];
      peer.link->on_signal();
      peer.has_news = true;
    });
  }
  bool more = false;
  for (MemberIndex owner = 0; owner < peers_.size(); ++owner) {
    Peer& peer = peers_[owner];
    if (!peer.has_news && !peer.polled) continue;
    const std::optional<Error> denial = std::exchange(peer.denial, std::nullopt);
    collect(peer);
    more |= peer.has_news;
    if (!denial && batch_.empty()) continue;
    lock.unlock();
    if (denial) requester_->on_denied(owner, *denial);
    if (!batch_.empty()) requester_->on_messages(owner, batch_);
    batch_.clear();
    lock.lock();
  }
  return more;
}

// Needs the lock.
void LinkDialer::collect(Peer& peer) {
  peer.has_news = false;
  if (!peer.link) return;
  bool more = true;
  for (int i = 0; more && i < kMessagesPerBatch && std::ssize(batch_) < kMessagesPerBatch; ++i) {
    more = framer_.receive(*peer.link, batch_);
  }
  peer.has_news = more || (!peer.polled && !peer.link->arm());
  poll_by(peer.link->next_poll());
}

// --- Receiving on a caller's thread ---

void LinkDialer::lend_thread(detail::FutureCore& future, bool pipelined) {
  std::unique_lock turn(receiving_, std::try_to_lock);
  if (!turn) {
    others_wait_ = true;
    return;
  }
  const Time now = requester_->now();
  if (!poller_.pays_off(now) || !poll_for(future, now)) sleep_for(future, now + kLongestLoan);

  // The turn ends under the lock: the next caller's loan starts after this one's end, and the dialer's thread
  // gets the turn if it is woken for it.
  const std::lock_guard lock(mutex_);
  lent_ = false;
  lent_since_send_ = true;
  turn.unlock();
  if (pipelined && !others_wait_.exchange(false) && future.done()) {
    if (expected_by_.exchange(requester_->now() + Outbox::kLongestAbsence) == kNever) own_bell_.ring();
    return;
  }
  expected_by_.store(kNever, std::memory_order_relaxed);
  if (!take_links_back()) own_bell_.ring();
}

// Has the links wake the dialer's thread again. False if any has news already. Needs the lock.
bool LinkDialer::take_links_back() {
  mute(false);
  return stop_polling();
}

// True if the future is done. See Note [Polling].
bool LinkDialer::poll_for(const detail::FutureCore& future, Time now) {
  {
    const std::lock_guard lock(mutex_);
    lent_ = true;
    for (Peer& peer : peers_) {
      if (!peer.asked || !peer.link) continue;
      const bool was_polled = std::exchange(peer.polled, peer.link->disarm());
      peer.has_news |= was_polled && !peer.polled;  // it has left shared memory, and is not armed yet
      if (!peer.polled) mute(true);
    }
  }
  return poller_.poll(now, [&] {
    receive(muted_);
    return future.done();
  });
}

// Receives until the future is done, or until `end`.
void LinkDialer::sleep_for(detail::FutureCore& future, Time end) {
  {
    const std::lock_guard lock(mutex_);
    lent_ = true;
    mute(true);
    stop_polling();
  }
  future.add_callback([bell = callers_bell_, caller = std::this_thread::get_id()](const auto&) {
    if (std::this_thread::get_id() != caller) bell->ring();  // its deadline, or close()
  });
  for (bool signalled = false;;) {
    const bool more = receive(signalled);
    const Duration left = until(end, requester_->now());
    if (future.done() || left == Duration::zero()) return;
    signalled = callers_bell_->sleep(links_.descriptor(), more ? Duration::zero() : left);
  }
}

// Arms the links that were polled. False if any link has news. Needs the lock.
bool LinkDialer::stop_polling() {
  bool quiet = true;
  for (Peer& peer : peers_) {
    if (std::exchange(peer.polled, false) && peer.link && !peer.link->arm()) peer.has_news = true;
    quiet &= !peer.has_news;
  }
  return quiet;
}

// Whether the links' descriptors are kept from waking the dialer's thread. Needs the lock.
void LinkDialer::mute(bool muted) {
  if (muted_ == muted) return;
  muted_ = muted;
  unless_lent_.mute(links_.descriptor(), muted);
}

// --- Renewing ---

void LinkDialer::renew() {
  const Duration period = requester_->config().hello.ttl / 4;
  std::unique_lock lock(mutex_);
  while (!stopping_.wait_for(lock, period, [this] { return stopped_; })) {
    lock.unlock();
    requester_->renew();
    lock.lock();
  }
}

}  // namespace tensorhold
