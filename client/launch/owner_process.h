// One psd of a local cluster.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/launch/private_etcd.h"
#include "client/launch/reserved_port.h"
#include "core/process.h"
#include "tensorhold/local_cluster.h"

namespace tensorhold {

// No method waits while it holds the mutex.
struct LocalOwner::Process {
  Process(std::string owner, std::uint16_t wanted_port, Duration limit,
          std::shared_ptr<const launch::Lifeline> etcd);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  Time deadline() const { return after(Time::clock::now(), timeout); }

  pid_t running();  // 0 if it is not
  void launch();    // unless it is running

  // Whether it has reported that it serves. Throws kUnavailable, with what psd said, if it has ended.
  bool serves();
  void await_start(Time limit);

  // Gives the id of the process that got the signal, or 0.
  pid_t send(int signal);

  // Kills the process at the `limit`. Gives its exit status, or minus the signal.
  int await_end(pid_t ending, Time limit);

  const ProcessStamp stamp;
  const std::string name;
  const launch::ReservedPort port;
  const launch::ReservedPort metrics_port;
  const std::string metrics_url;
  const Duration timeout;
  const std::shared_ptr<const launch::Lifeline> lifeline;  // null in a static cluster
  std::vector<std::string> command;                        // constant from the first launch

  std::mutex mutex;  // guards the rest; the atomics may be read without it
  std::atomic<pid_t> pid = 0;
  std::atomic<int> status = 0;  // of the last run that ended
  Descriptor report;
  std::string said;

 private:
  void refresh();
};

}  // namespace tensorhold
