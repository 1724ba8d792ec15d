// A client's socket to one IP number, and why the owner there turns it away, if it does.
#pragma once

#include <memory>
#include <optional>

#include "transport/auth/curve_keys.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

// Connects in the background, and again whenever the connection breaks. One thread at a time.
class Dealer {
 public:
  // `address` is resolved. Throws kUnavailable.
  static std::unique_ptr<Dealer> dial(IoThread io, const Address& address,
                                      const std::optional<Credentials>& keys);

  Dealer(const Dealer&) = delete;
  Dealer& operator=(const Dealer&) = delete;
  ~Dealer();

  Socket& socket() { return socket_; }
  const Address& address() const { return address_; }

  // As DialingLink::denial().
  std::optional<Error> denial();

 private:
  // How the handshakes have ended since the last one that succeeded.
  struct Handshakes {
    bool key_refused = false;
    bool other_mechanism = false;  // one side has keys, and the other has not
    int cut_off = 0;               // in a row, with no reason given

    // What denial() has made of that so far.
    bool asks_witness = false;
    bool owner_wants_keys = false;
  };

  Dealer(IoThread io, const Address& address, bool keyed);
  void start_monitor();
  void read_monitor();

  const IoThread io_;
  const Address address_;
  const bool keyed_;
  Socket socket_;
  zmq::socket_t monitor_;  // ZeroMQ tells the end of a handshake only to a monitor
  Handshakes handshakes_;
  std::unique_ptr<Dealer> witness_;  // see denial()
};

}  // namespace tensorhold
