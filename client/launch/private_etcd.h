// The etcd of a replicated local cluster.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>

#include "client/launch/reserved_port.h"
#include "core/process.h"
#include "tensorhold/time.h"

namespace tensorhold::launch {

// A connection on which nothing is sent. Its far end reads the end of the file once every process with the
// near end has gone, however it went. Children of fork() do not keep the near end.
class Lifeline {
 public:
  Lifeline();
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline();

  int near_end() const { return near_end_; }
  int far_end() const { return far_end_.get(); }
  void cut() const;  // whoever has the near end

 private:
  const ProcessStamp stamp_;
  int near_end_;
  Descriptor far_end_;
};

// One member on loopback, which runs as long as its lifeline holds. Thread-safe.
class PrivateEtcd {
 public:
  // Waits until it serves. Its data goes in `folder`, or if that is empty, in a temporary one that goes with
  // it. Throws kUnavailable, which says how to install etcd if PATH has none.
  PrivateEtcd(const std::string& folder, Duration timeout);
  PrivateEtcd(const PrivateEtcd&) = delete;
  PrivateEtcd& operator=(const PrivateEtcd&) = delete;
  ~PrivateEtcd();

  std::string url() const { return "http://" + client_port_.address(); }
  std::shared_ptr<const Lifeline> lifeline() const { return lifeline_; }

  void stop();  // harmless to repeat

 private:
  void await_start(Duration timeout);

  const ProcessStamp stamp_;
  const ReservedPort client_port_;
  const ReservedPort peer_port_;
  const std::shared_ptr<const Lifeline> lifeline_ = std::make_shared<Lifeline>();
  const Descriptor output_;
  std::mutex mutex_;  // guards keeper_
  pid_t keeper_ = 0;
};

}  // namespace tensorhold::launch
