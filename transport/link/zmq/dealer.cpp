#include "transport/link/zmq/dealer.h"

#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/process.h"

namespace tensorhold {

std::unique_ptr<Dealer> Dealer::dial(IoThread io, const Address& address,
                                     const std::optional<Credentials>& keys) try {
  std::unique_ptr<Dealer> dealer(new Dealer(io, address, keys.has_value()));
  zmq::socket_t& socket = dealer->socket_.raw();
  if (keys) {
    socket.set(zmq::sockopt::curve_serverkey, keys->cluster);
    socket.set(zmq::sockopt::curve_publickey, keys->own);
    socket.set(zmq::sockopt::curve_secretkey, keys->secret);
  }
  dealer->start_monitor();
  socket.set(zmq::sockopt::affinity, std::uint64_t{1} << io.index);
  socket.set(zmq::sockopt::linger, 0);
  // Nothing queues while there is no connection, so no request arrives long after it was given up.
  socket.set(zmq::sockopt::immediate, true);
  // Gives up a connection whose other end has vanished, which TCP alone would try for a quarter of an hour.
  socket.set(zmq::sockopt::tcp_maxrt, 10'000);
  socket.set(zmq::sockopt::reconnect_ivl, 5);
  socket.set(zmq::sockopt::reconnect_ivl_max, 200);
  socket.connect("tcp://" + address.to_string());
  return dealer;
} catch (const zmq::error_t& error) {
  throw unavailable("cannot dial {}: {}", address.to_string(), error.what());
}

Dealer::Dealer(IoThread io, const Address& address, bool keyed)
    : io_(io),
      address_(address),
      keyed_(keyed),
      socket_(io.context, zmq::socket_type::dealer, address),
      monitor_(io.context, zmq::socket_type::pair) {}

Dealer::~Dealer() { zmq_socket_monitor(socket_.raw().handle(), nullptr, 0); }

void Dealer::start_monitor() {
  constexpr int kEvents = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                          ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
  const std::string endpoint = fmt::format("inproc://handshakes-{:x}", random_id());
  monitor_.set(zmq::sockopt::rcvhwm, 0);  // a full monitor would block ZeroMQ's thread
  monitor_.set(zmq::sockopt::linger, 0);
  if (zmq_socket_monitor(socket_.raw().handle(), endpoint.c_str(), kEvents) != 0) throw zmq::error_t();
  // Only now: ZeroMQ aborts at its end if it has no descriptor for settling a connection that nobody took.
  monitor_.connect(endpoint);
}

void Dealer::read_monitor() {
  for (zmq::message_t event, endpoint; receive_part(monitor_, event) && receive_part(monitor_, endpoint);) {
    std::uint16_t kind = 0;
    std::uint32_t detail = 0;
    std::memcpy(&kind, event.data(), sizeof kind);
    std::memcpy(&detail, event.data<char>() + sizeof kind, sizeof detail);
    if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) handshakes_ = {};
    if (kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL) ++handshakes_.cut_off;
    handshakes_.key_refused |= kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    handshakes_.other_mechanism |=
        kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL && detail == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
  }
}

std::optional<Error> Dealer::denial() {
  constexpr int kSuspicious = 3;
  read_monitor();
  if (handshakes_.key_refused) {
    return permission_denied(
        "the owner does not know this key; add it to the --authorized-keys of every psd");
  }
  if (handshakes_.other_mechanism) {
    return keyed_ ? permission_denied("the owner runs without keys; give no key file, or start it with keys")
                  : permission_denied(
                        "the owner wants a key; give key_file, --key-file or $TENSORHOLD_KEY_FILE");
  }

  // An owner hangs up without a word on a key for another cluster. So does a proxy whose owner is down. A
  // socket without keys tells them apart, since an owner says that it wants one. The owner may be just coming
  // or going, so it must say that both before and after it has cut us off.
  if (!handshakes_.asks_witness) witness_.reset();
  if (!keyed_ || handshakes_.cut_off < kSuspicious) return std::nullopt;
  if (!std::exchange(handshakes_.asks_witness, true)) witness_ = dial(io_, address_, std::nullopt);
  if (!witness_->denial()) return std::nullopt;
  if (handshakes_.owner_wants_keys) {
    return permission_denied(
        "the key file is for another cluster; use one that was made with this cluster's keys");
  }
  handshakes_ = {.cut_off = 1, .owner_wants_keys = true};
  return std::nullopt;
}

}  // namespace tensorhold
