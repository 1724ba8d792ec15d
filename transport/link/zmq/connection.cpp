#include "transport/link/zmq/connection.h"

namespace tensorhold {

Link::Link(SocketContext& context, Address address, std::optional<Credentials> keys, const PollSet& watched,
           std::uint32_t tag)
    : context_(context), address_(std::move(address)), keys_(std::move(keys)), watched_(watched), tag_(tag) {
  if (named_) {
    search_.emplace(context_, address_, keys_, numbers_, Time::clock::now());
  } else {
    adopt(Socket::dial(context_, address_, keys_));
  }
}

bool Link::send(std::span<const Message> messages) {
  poll();
  if (!socket_) return false;
  for (const Message& message : messages) socket_->queue(message);
  return socket_->flush();
}

bool Link::receive(Socket::Received& received) {
  if (!socket_) return false;
  if (socket_->receive(received)) return true;
  // A break of the connection wakes the receiver too, and readable() notices it.
  return named_ && readable() && socket_.value().receive(received);
}

bool Link::readable() {
  if (!socket_) return false;
  const Socket::Status status = socket_->status();
  if (named_ && !status.connected && !status.readable) {
    hang_up();
    search_.emplace(context_, address_, keys_, numbers_, Time::clock::now());
  }
  return status.readable;
}

std::optional<Error> Link::denial() {
  if (search_) return search_->denial(Time::clock::now());
  return socket_ ? socket_->denial() : std::nullopt;
}

void Link::poll() {
  if (!search_) return;
  std::optional<Socket> found = search_->poll(Time::clock::now());
  if (!found) return;
  numbers_ = search_->numbers();
  search_.reset();
  adopt(std::move(*found));
}

void Link::redial() {
  if (search_) return search_->redial();
  // A connection that stands may only be slow, and cutting it would lose the chunk on its way.
  if (named_ || (socket_ && socket_->status().connected)) return;
  hang_up();
  adopt(Socket::dial(context_, address_, keys_));
}

void Link::adopt(Socket socket) {
  watched_.add(socket.descriptor(), tag_);
  socket_ = std::move(socket);
}

void Link::hang_up() {
  if (socket_) watched_.remove(socket_->descriptor());
  socket_.reset();
}

}  // namespace tensorhold
