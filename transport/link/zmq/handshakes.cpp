#include "transport/link/zmq/handshakes.h"

#include <cstring>

#include "core/fail.h"
#include "core/process.h"

namespace tensorhold {

Handshakes::Handshakes(zmq::context_t& context, zmq::socket_t& watched)
    : watched_(watched), monitor_(context, zmq::socket_type::pair) {
  constexpr int kEvents = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                          ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
  const std::string endpoint = fmt::format("inproc://handshakes-{:x}", random_id());
  monitor_.set(zmq::sockopt::rcvhwm, 0);  // a full monitor would block ZeroMQ's thread
  monitor_.set(zmq::sockopt::linger, 0);
  if (zmq_socket_monitor(watched.handle(), endpoint.c_str(), kEvents) != 0) throw zmq::error_t();
  // Only now: ZeroMQ aborts at its end if it has no descriptor for settling a connection that nobody took.
  monitor_.connect(endpoint);
}

Handshakes::~Handshakes() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

Handshakes::Tally& Handshakes::tally() {
  for (zmq::message_t event, endpoint; receive_frame(monitor_, event) && receive_frame(monitor_, endpoint);) {
    std::uint16_t kind = 0;
    std::uint32_t detail = 0;
    std::memcpy(&kind, event.data(), sizeof kind);
    std::memcpy(&detail, event.data<char>() + sizeof kind, sizeof detail);
    if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) tally_ = {};
    if (kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL) ++tally_.cut_off;
    tally_.key_refused |= kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    tally_.other_mechanism |=
        kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL && detail == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
  }
  return tally_;
}

}  // namespace tensorhold
