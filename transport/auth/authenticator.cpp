#include "transport/auth/authenticator.h"

#include <atomic>
#include <vector>

#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "transport/link/polling.h"
#include "transport/link/zmq/zmq_calls.h"

namespace tensorhold {
namespace {

// The frames of a request, as ZeroMQ's RFC 27 has them.
enum Field : std::uint8_t { kVersion, kRequestId, kDomain, kHost, kIdentity, kMechanism, kKey, kFields };

}  // namespace

struct Authenticator::Running {
  // False if nobody asks.
  bool answer_one() {
    std::vector<std::string> asked;
    for (zmq::message_t frame; (asked.empty() || frame.more()) && receive_frame(socket, frame);) {
      asked.push_back(frame.to_string());
    }
    if (asked.empty()) return false;
    asked.resize(kFields);
    const KeyId key = id_of_key(asked[kKey]);
    const bool admitted = asked[kMechanism] == "CURVE" && admits(key, asked[kHost]);

    // Version, request, status, reason, the user id that the peer's messages will bear, and metadata.
    const std::vector<std::string> reply = {"1.0", asked[kRequestId], admitted ? "200" : "400", "", key, ""};
    for (const std::string& part : reply) send_frame(socket, zmq::message_t(part), &part != &reply.back());
    return true;
  }

  zmq::socket_t socket;
  Admits admits;
  Doorbell doorbell;
  std::atomic<bool> stopped = false;
  std::thread thread;
};

Authenticator::Authenticator(SocketContext& context, Admits admits) try
    : running_(std::make_unique<Running>()) {
  Running& gate = *running_;
  gate.admits = std::move(admits);
  gate.socket = zmq::socket_t(context.handle().context, zmq::socket_type::rep);
  gate.socket.set(zmq::sockopt::linger, 0);
  gate.socket.bind("inproc://zeromq.zap.01");
  gate.thread = start_thread("th-gate", [&gate, descriptor = gate.socket.get(zmq::sockopt::fd)] {
    while (!gate.stopped) {
      if (!gate.answer_one()) gate.doorbell.sleep(descriptor, kForever);
    }
  });
} catch (const zmq::error_t& error) {
  throw resource_exhausted("cannot start checking keys: {}", error.what());
}

Authenticator::~Authenticator() {
  running_->stopped = true;
  running_->doorbell.ring();
  running_->thread.join();
}

}  // namespace tensorhold
