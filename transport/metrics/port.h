// The HTTP port of an owner or a client: /metrics, /healthz and /readyz.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "transport/link/address.h"

namespace tensorhold {

// Serves on threads of its own until it is destroyed, which takes only milliseconds. One that a child
// process inherits is abandoned there.
class MetricsPort {
 public:
  // Both are called on the port's threads, and may wait. If they throw, the answer is 503.
  struct Source {
    std::function<std::string()> page;
    std::function<bool()> ready;
  };

  // `listen` is resolved; port 0 takes a free one. Throws kUnavailable if it cannot be bound.
  MetricsPort(const Address& listen, Source source);
  MetricsPort(const MetricsPort&) = delete;
  MetricsPort& operator=(const MetricsPort&) = delete;
  ~MetricsPort();

  std::string url() const;  // of /metrics

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace tensorhold
