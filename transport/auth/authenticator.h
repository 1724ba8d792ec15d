// Decides who may connect to an owner that has keys: ZeroMQ's ZAP handler.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "transport/auth/curve_keys.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

// Without one CURVE admits any key, so it is made before the context's socket listens, and destroyed after.
class Authenticator {
 public:
  // Called on the gate's own thread, with a key whose secret the peer at `host` has proved to know.
  using Admits = std::function<bool(const KeyId& key, const std::string& host)>;

  Authenticator(SocketContext& context, Admits admits);
  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;
  ~Authenticator();

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace tensorhold
