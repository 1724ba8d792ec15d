// A cluster of real psd processes on this machine, for tests, demos and first steps.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/time.h"

namespace tensorhold {

// One psd process. It keeps its name and ports across restarts, and ends with the process that
// started it, however that ends. Thread-safe. In a forked child it does nothing to the process.
class LocalOwner {
 public:
  struct Process;
  explicit LocalOwner(std::shared_ptr<Process> process) : process_(std::move(process)) {}

  const std::string& name() const;
  const std::string& address() const;
  const std::string& metrics_url() const;
  int pid() const;  // 0 while it is not running

  // Waits until it serves. Throws kUnavailable, with what psd said, if it does not come up.
  void start() const;

  // SIGTERM and SIGKILL. Both wait for the end, and give the exit status, or minus the signal.
  int stop() const;
  int kill() const;

 private:
  friend class LocalCluster;
  std::shared_ptr<Process> process_;
};

struct LocalClusterOptions {
  int owners = 1;
  std::vector<std::string> args;                // more flags for every psd; they win over the cluster's own
  std::string psd;                              // the program; default: the one installed with this library
  Duration timeout = std::chrono::seconds(30);  // for a start or a stop; an hour or more with a data_dir
  std::uint16_t first_port = 0;                 // of ps-0; 0 takes a free one
  std::string data_dir;  // each owner's is the folder of its name in there; default: all in memory

  // Makes the cluster a replicated one, with an etcd of its own: the program from PATH, on loopback, with its
  // data in data_dir's folder `etcd`. A cluster that starts again from a data_dir keeps the count that it
  // had.
  std::optional<int> copies;
};

// Owners ps-0, ps-1, ... on free loopback ports, from construction until stop() or destruction.
class LocalCluster {
 public:
  // Waits until the owners serve, and every partition has its copies.
  explicit LocalCluster(const LocalClusterOptions& options = {});
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  ~LocalCluster();

  std::string address() const;  // a comma list of all owners
  const std::vector<LocalOwner>& owners() const { return owners_; }

  // Starts one more owner, and waits until it has joined; its copies follow in the background. It is the last
  // of owners(), even if it does not come up. References to the others stay valid, but no other thread may
  // read the list meanwhile. Throws kConflict for a cluster without `copies`.
  const LocalOwner& add_owner();

  // Throws kUnavailable if an owner with a data directory ends without its last checkpoint.
  void stop() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::vector<LocalOwner> owners_;
};

}  // namespace tensorhold
