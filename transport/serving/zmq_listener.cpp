#include "transport/serving/zmq_listener.h"

#include <atomic>
#include <thread>
#include <vector>

#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "transport/link/polling.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

// ZeroMQ's ZAP handler. Without one, CURVE admits any key, so it must outlive the socket that listens.
class Authenticator {
 public:
  using Admits = decltype(ZmqListener::Keys::admits);

  Authenticator(zmq::context_t& context, Admits admits) try
      : socket_(context, zmq::socket_type::rep), admits_(std::move(admits)) {
    socket_.set(zmq::sockopt::linger, 0);
    socket_.bind("inproc://zeromq.zap.01");
    thread_ = start_thread("th-auth", [this, descriptor = socket_.get(zmq::sockopt::fd)] {
      while (!stopped_) {
        if (!answer_one()) doorbell_.sleep(descriptor, kForever);
      }
    });
  } catch (const zmq::error_t& error) {
    throw resource_exhausted("cannot start checking keys: {}", error.what());
  }

  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;

  ~Authenticator() {
    stopped_ = true;
    doorbell_.ring();
    thread_.join();
  }

 private:
  // The parts of a request, as ZeroMQ's RFC 27 has them.
  enum Field : std::uint8_t { kVersion, kRequestId, kDomain, kHost, kIdentity, kMechanism, kKey, kFields };

  // False if no request is waiting.
  bool answer_one() {
    std::vector<std::string> asked;
    for (zmq::message_t part; (asked.empty() || part.more()) && receive_part(socket_, part);) {
      asked.push_back(part.to_string());
    }
    if (asked.empty()) return false;
    asked.resize(kFields);
    const KeyId key = id_of_key(asked[kKey]);
    const bool admitted = asked[kMechanism] == "CURVE" && admits_(key, asked[kHost]);

    // Version, request, status, reason, the user id that the peer's messages will bear, and metadata.
    const std::vector<std::string> reply = {"1.0", asked[kRequestId], admitted ? "200" : "400", "", key, ""};
    for (const std::string& part : reply) send_part(socket_, zmq::message_t(part), &part != &reply.back());
    return true;
  }

  zmq::socket_t socket_;
  Admits admits_;
  Doorbell doorbell_;
  std::atomic<bool> stopped_ = false;
  std::thread thread_;
};

struct ZmqListener::Sockets {
  explicit Sockets(int io_threads) : context(start_zmq(io_threads)) {}

  zmq::context_t context;
  std::optional<Authenticator> authenticator;
  std::optional<Socket> router;
};

ZmqListener::ZmqListener(const Address& address, std::optional<Keys> keys, int io_threads) try
    : sockets_(std::make_unique<Sockets>(io_threads)) {
  if (keys) sockets_->authenticator.emplace(sockets_->context, std::move(keys->admits));
  zmq::socket_t& socket =
      sockets_->router.emplace(sockets_->context, zmq::socket_type::router, address).raw();
  if (keys) {
    socket.set(zmq::sockopt::curve_server, true);
    socket.set(zmq::sockopt::zap_domain, "tensorhold");
    socket.set(zmq::sockopt::curve_secretkey, keys->own.secret);
  }
  socket.set(zmq::sockopt::linger, 200);  // for the last replies
  socket.set(zmq::sockopt::backlog, 4096);
  // Closes the connections of holders whose machine vanished.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  require_spare_descriptors();
  socket.bind("tcp://" + address.to_string());
} catch (const zmq::error_t& error) {
  throw unavailable("cannot listen on {}: {}{}", address.to_string(), error.what(),
                    error.num() == EADDRINUSE ? "; stop what uses the port, or choose another" : "");
}

ZmqListener::~ZmqListener() = default;

std::uint16_t ZmqListener::port() const {
  return Address::parse(sockets_->router->raw().get(zmq::sockopt::last_endpoint)).port;
}

void ZmqListener::queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) {
  sockets_->router->queue(header, payload, to);
}

bool ZmqListener::flush() { return sockets_->router->flush(); }

bool ZmqListener::receive(FrameBatch& batch) {
  return sockets_->router->receive(batch, sockets_->authenticator.has_value());
}

bool ZmqListener::readable() { return sockets_->router->status().readable; }

bool ZmqListener::arm() { return sockets_->router->armed() || !readable(); }

void ZmqListener::on_signal() { sockets_->router->on_signal(); }

int ZmqListener::descriptor() const { return sockets_->router->descriptor(); }

}  // namespace tensorhold
