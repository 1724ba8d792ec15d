// Messages over ZeroMQ.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/auth/curve_keys.h"
#include "transport/link/address.h"
#include "transport/message.h"

namespace tensorhold {

// ZeroMQ's I/O thread. It must outlive its sockets, and is neither used nor destroyed after fork().
class SocketContext {
 public:
  SocketContext();  // throws kResourceExhausted
  SocketContext(const SocketContext&) = delete;
  SocketContext& operator=(const SocketContext&) = delete;
  ~SocketContext();

  struct Handle;
  Handle& handle() { return *handle_; }

 private:
  std::unique_ptr<Handle> handle_;
};

// One thread at a time. Nothing waits: what cannot be sent now is lost, and the protocol recovers it.
class Socket {
 public:
  struct Received {
    std::string route;  // on a listening socket
    KeyId key;          // on one that has keys: the sender's
    std::vector<Message> messages;
    std::size_t malformed = 0;  // frames that were not one
  };

  // `address` is resolved. Connects in the background, and again whenever the connection breaks.
  static Socket dial(SocketContext& context, const Address& address, const std::optional<Credentials>& keys);

  // `address` is resolved. With keys, the context must have a Gate. Throws kUnavailable.
  static Socket listen(SocketContext& context, const Address& address,
                       const std::optional<Credentials>& keys);

  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  // Small messages that are queued together travel together, which costs the two I/O threads no more than
  // one does. `route` is for a listening socket.
  void queue(const Message& message, const std::string& route = {});
  bool flush();  // false if there is no connection, or no room

  // One batch, in place of what `received` held. False if there is none.
  bool receive(Received& received);

  // Becomes readable on news, but not for news that some other call on the socket has already seen:
  // before sleeping on it, receive() until nothing comes, or ask status().
  int descriptor() const;

  struct Status {
    bool readable = false;
    bool connected = false;  // of a dialling socket: a connection stands, and takes messages
  };
  Status status() const;

  // Of a dialling socket: a kPermissionDenied once the owner has turned it away. It is then of no more use.
  std::optional<Error> denial();

  std::uint16_t bound_port() const;

 private:
  struct Handle;
  explicit Socket(std::unique_ptr<Handle> handle);

  std::unique_ptr<Handle> handle_;
};

}  // namespace tensorhold
