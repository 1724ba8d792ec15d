#include "transport/dialing/link_dialer.h"

#include <algorithm>

#include "core/async/thread_pool.h"

namespace tensorhold {
namespace {

// After this long, a change of thread no longer matters, and the caller must look out for interrupts.
constexpr Duration kLongestLoan = std::chrono::milliseconds(40);

// So that one busy owner holds up neither the others nor the callers.
constexpr int kMessagesPerBatch = 64;

}  // namespace

LinkDialer::LinkDialer(const std::vector<Member>& members, std::unique_ptr<Connector> connector)
    : connector_(std::move(connector)) {
  for (const Member& member : members) peers_.push_back({.address = Address::parse(member.address)});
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

// Opens the link if need be, calls `use` on it, and wakes whoever must act on the result. Needs the lock.
template <class F>
void LinkDialer::with_link(MemberIndex owner, F use) {
  Peer& peer = peers_[owner];
  if (stopped_ || peer.denial) return;
  try {
    if (!peer.link) peer.link = connector_->dial(peer.address, links_, owner);
    use(*peer.link);
  } catch (const Error&) {
    peer.link.reset();  // out of descriptors: to the session, one more lost message
    return;
  }
  if (peer.denial) peer.link.reset();
  // The use may have swallowed the signal. See Note [Sleeping on a link].
  if (peer.denial || (!peer.has_news && peer.link->readable())) announce(peer);
  if (peer.link) poll_by(peer.link->next_poll());
}

void LinkDialer::send(MemberIndex owner, std::span<const Message> messages) {
  const std::lock_guard lock(mutex_);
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
  (lent_ ? *callers_bell_ : own_bell_).ring();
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
    if (const std::unique_lock turn(receiving_, std::try_to_lock); turn) more = receive(signalled);
    const Time next_tick = requester_->on_tick();
    std::unique_lock lock(mutex_);
    if (stopped_) return;
    const Time now = requester_->now();
    poll_links(now);
    const Duration sleep = more ? Duration::zero() : until(std::min(next_tick, next_poll_), now);
    lock.unlock();
    signalled = own_bell_.sleep(unless_lent_.descriptor(), sleep);
  }
}

void LinkDialer::lend_thread(detail::FutureCore& future) {
  std::unique_lock turn(receiving_, std::try_to_lock);
  if (!turn) return;
  std::unique_lock lock(mutex_);
  lent_ = true;
  unless_lent_.mute(links_.descriptor(), true);
  lock.unlock();
  future.add_callback([bell = callers_bell_, caller = std::this_thread::get_id()](const auto&) {
    if (std::this_thread::get_id() != caller) bell->ring();  // its deadline, or close()
  });

  const Time end = requester_->now() + kLongestLoan;
  for (bool signalled = false;;) {
    const bool more = receive(signalled);
    const Duration left = until(end, requester_->now());
    if (future.done() || left == Duration::zero()) break;
    signalled = callers_bell_->sleep(links_.descriptor(), more ? Duration::zero() : left);
  }

  // The turn ends under the lock: the next caller's loan starts after this one's end, and the dialer's thread
  // gets the turn if it is woken for it.
  lock.lock();
  lent_ = false;
  turn.unlock();
  unless_lent_.mute(links_.descriptor(), false);
  if (std::ranges::any_of(peers_, &Peer::has_news)) own_bell_.ring();
}

// One batch from each link that has news. True if one may have more.
bool LinkDialer::receive(bool signalled) {
  due_.clear();
  {
    const std::lock_guard lock(mutex_);
    if (signalled) links_.for_each_readable([this](MemberIndex owner) { peers_[owner].has_news = true; });
    for (MemberIndex owner = 0; owner < peers_.size(); ++owner) {
      if (peers_[owner].has_news) due_.push_back(owner);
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

bool LinkDialer::collect(MemberIndex owner, std::optional<Error>& denial) {
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[owner];
  denial = std::exchange(peer.denial, std::nullopt);
  if (!peer.link) return peer.has_news = false;
  for (int i = 0; peer.has_news && i < kMessagesPerBatch && std::ssize(batch_) < kMessagesPerBatch; ++i) {
    peer.has_news = framer_.receive(*peer.link, batch_);
  }
  poll_by(peer.link->next_poll());
  return peer.has_news;
}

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
