// The HTTP port: /metrics, /healthz and /readyz.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "services/metrics/snapshot.h"
#include "transport/address.h"

namespace tensorhold {

// Serves on threads of its own until it is destroyed, which takes only milliseconds.
class MetricsServer {
 public:
  // Both are called on the server's threads, and may wait. If they throw, the answer is 503.
  struct Source {
    std::function<MetricsSnapshot()> snapshot;
    std::function<bool()> ready;
  };

  // `listen` is resolved; port 0 takes a free one. Throws kUnavailable if it cannot be bound.
  MetricsServer(const Address& listen, Source source);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  const Address& address() const;

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace tensorhold
