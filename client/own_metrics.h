// A client's reference context, for Prometheus.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rref/holder/holder.h"
#include "transport/metrics/port.h"

namespace tensorhold {

// Thread-safe.
class OwnMetrics {
 public:
  std::string serve(const std::string& listen, const std::shared_ptr<Holder>& holder);  // gives the URL
  void stop();

 private:
  std::mutex mutex_;  // guards port_
  std::optional<MetricsPort> port_;
};

}  // namespace tensorhold
