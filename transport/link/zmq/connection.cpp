#include "transport/link/zmq/connection.h"

#include <utility>

namespace tensorhold {

std::unique_ptr<DialingLink> ZmqConnector::dial(const Address& address, const PollSet& watched,
                                                std::uint32_t tag) {
  const IoThread io{context_, next_thread_};
  next_thread_ = (next_thread_ + 1) % context_.get(zmq::ctxopt::io_threads);
  return std::make_unique<ZmqConnection>(io, address, keys_, watched, tag);
}

ZmqConnection::ZmqConnection(IoThread io, Address address, std::optional<Credentials> keys,
                             const PollSet& watched, std::uint32_t tag)
    : io_(io), address_(std::move(address)), keys_(std::move(keys)), watched_(watched), tag_(tag) {
  if (named_) {
    search_.emplace(io_, address_, keys_, numbers_, Time::clock::now());
  } else {
    adopt(Dealer::dial(io_, address_, keys_));
  }
}

void ZmqConnection::queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) {
  if (!dropping_) poll();
  dropping_ = !dealer_;
  if (dealer_) dealer_->socket().queue(header, payload, to);
}

bool ZmqConnection::flush() {
  const bool dropped = std::exchange(dropping_, false);
  return (!dealer_ || dealer_->socket().flush()) && !dropped;
}

bool ZmqConnection::receive(FrameBatch& batch) {
  if (!dealer_) return false;
  if (dealer_->socket().receive(batch)) return true;
  // A break of the connection wakes the receiver too, and readable() notices it.
  return named_ && readable() && dealer_->socket().receive(batch);
}

bool ZmqConnection::readable() {
  if (!dealer_) return false;
  const Socket::Status status = dealer_->socket().status();
  if (named_ && !status.connected && !status.readable) {
    hang_up();
    search_.emplace(io_, address_, keys_, numbers_, Time::clock::now());
  }
  return status.readable;
}

void ZmqConnection::on_signal() {
  if (dealer_) dealer_->socket().on_signal();
}

std::optional<Address> ZmqConnection::peer() const {
  return dealer_ ? std::optional(dealer_->address()) : std::nullopt;
}

std::optional<Error> ZmqConnection::denial() {
  if (search_) return search_->denial(Time::clock::now());
  return dealer_ ? dealer_->denial() : std::nullopt;
}

void ZmqConnection::poll() {
  if (!search_) return;
  std::unique_ptr<Dealer> found = search_->poll(Time::clock::now());
  if (!found) return;
  numbers_ = search_->numbers();
  search_.reset();
  adopt(std::move(found));
}

void ZmqConnection::redial() {
  if (search_) return search_->redial();
  // A connection that stands may only be slow, and cutting it would lose the chunk on its way.
  if (named_ || (dealer_ && dealer_->socket().status().connected)) return;
  hang_up();
  adopt(Dealer::dial(io_, address_, keys_));
}

void ZmqConnection::adopt(std::unique_ptr<Dealer> dealer) {
  watched_.add(dealer->socket().descriptor(), tag_);
  dealer->socket().on_signal();  // the search may have swallowed one
  dealer_ = std::move(dealer);
}

void ZmqConnection::hang_up() {
  if (dealer_) watched_.remove(dealer_->socket().descriptor());
  dealer_.reset();
}

}  // namespace tensorhold
