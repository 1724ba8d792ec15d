// Decides who may connect to an owner that has keys: ZeroMQ's ZAP handler.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "transport/keys.h"
#include "transport/socket.h"

namespace tensorhold {

// Without one CURVE admits any key, so it is made before the context's socket listens, and destroyed after.
class Gate {
 public:
  // Called on the gate's own thread, with a key whose secret the peer at `host` has proved to know.
  using Admits = std::function<bool(const KeyId& key, const std::string& host)>;

  Gate(SocketContext& context, Admits admits);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace tensorhold
