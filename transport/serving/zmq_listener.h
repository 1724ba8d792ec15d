// An owner's link over ZeroMQ: a router socket, and the check of its clients' keys.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "transport/auth/curve_keys.h"
#include "transport/link/address.h"
#include "transport/link/link.h"

namespace tensorhold {

// Owns ZeroMQ's I/O threads, and with keys a thread that checks them. A new connection goes to the I/O thread
// that has the fewest. Never destroyed after fork().
class ZmqListener final : public ListeningLink {
 public:
  struct Keys {
    Credentials own;

    // Called on the checking thread, with a key whose secret the peer at `host` has proved to know.
    std::function<bool(const KeyId& key, const std::string& host)> admits;
  };

  // `address` is resolved, and its port may be 0. Throws kUnavailable or kResourceExhausted.
  explicit ZmqListener(const Address& address, std::optional<Keys> keys = std::nullopt, int io_threads = 1);
  ~ZmqListener() override;

  std::uint16_t port() const;

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) override;
  bool flush() override;
  bool receive(FrameBatch& batch) override;
  bool readable() override;
  bool arm() override;
  void on_signal() override;
  int descriptor() const override;

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace tensorhold
