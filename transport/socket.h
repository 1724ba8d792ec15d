// Messages over ZeroMQ: the only place that knows it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "transport/address.h"
#include "transport/message.h"

namespace tensorhold {

// ZeroMQ's I/O thread. It must outlive its sockets, and is neither used nor destroyed after fork().
class SocketContext {
 public:
  SocketContext();
  SocketContext(const SocketContext&) = delete;
  SocketContext& operator=(const SocketContext&) = delete;
  ~SocketContext();

 private:
  friend class Socket;
  struct Handle;
  std::unique_ptr<Handle> handle_;
};

// One thread at a time. Nothing waits: what cannot be sent now is lost, and the protocol recovers it.
class Socket {
 public:
  struct Received {
    std::string route;               // on a listening socket
    std::optional<Message> message;  // empty if the bytes were not one
  };

  // Connects in the background, and again whenever the connection breaks.
  static Socket dial(SocketContext& context, const Address& address);

  // `address` is resolved. Throws kUnavailable.
  static Socket listen(SocketContext& context, const Address& address);

  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  void send(const Message& message);
  void send(const std::string& route, const Message& message);
  std::optional<Received> receive();

  // Becomes readable on news, but not for news that some other call on the socket has already seen:
  // before sleeping on it, receive() until nothing comes, or ask readable().
  int descriptor() const;
  bool readable() const;

  std::uint16_t bound_port() const;

 private:
  struct Handle;
  explicit Socket(std::unique_ptr<Handle> handle);

  std::unique_ptr<Handle> handle_;
};

}  // namespace tensorhold
