// A client's connection to one address.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/link/polling.h"
#include "transport/link/zmq/address_search.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

// ZeroMQ would resolve a name on the thread that moves every socket's bytes, and try only its first number.
// So it is given numbers only. It reconnects to a number by itself; for a name, each break of the connection
// starts a new Search, since the name may have moved.
//
// One thread at a time. Nothing waits.
class Link {
 public:
  // The link's descriptor is in `watched`, under `tag`, whenever it has one. Throws if no socket can be made.
  Link(SocketContext& context, Address address, std::optional<Credentials> keys, const PollSet& watched,
       std::uint32_t tag);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { hang_up(); }

  // False if the messages are lost for want of a connection, or of room.
  bool send(std::span<const Message> messages);

  // As a Socket's. After any other call, ask readable() or receive() before sleeping on the descriptor.
  bool receive(Socket::Received& received);
  bool readable();
  std::optional<Error> denial();

  // Gets on with the search, if there is one.
  void poll();
  Time next_poll() const { return search_ ? search_->next_poll() : kNever; }

  // For a link that has long been silent. Throws as the constructor does.
  void redial();

  // Why nothing is being dialled, or "".
  std::string obstacle() const { return search_ ? search_->obstacle() : ""; }

 private:
  void adopt(Socket socket);
  void hang_up();

  SocketContext& context_;
  const Address address_;
  const bool named_ = !address_.is_number();
  const std::optional<Credentials> keys_;
  const PollSet& watched_;
  const std::uint32_t tag_;

  std::optional<Socket> socket_;
  std::optional<Search> search_;      // while a name has no socket
  std::vector<std::string> numbers_;  // what the last search found
};

}  // namespace tensorhold
