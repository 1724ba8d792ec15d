// The ways in which psd is asked to stop: SIGTERM, SIGINT, or the end of the process that it follows.
#pragma once

#include <functional>
#include <string>

namespace tensorhold::psd {

// Make it before any thread starts: they inherit the blocked signals, which then wait for await().
class StopRequest {
 public:
  // `parent_pid` is 0 for none. Throws kUnavailable if there is no such process.
  explicit StopRequest(int parent_pid);
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest();

  // Sleeps until a request comes, and says which. From then on, a SIGINT ends the process at once.
  // Meanwhile, each SIGHUP goes to `on_hangup`.
  std::string await(const std::function<void()>& on_hangup) const;

 private:
  bool parent_is_gone() const;

  int parent_pid_;
  bool parent_is_ours_;
  int signal_fd_ = -1;
  int parent_fd_ = -1;
};

}  // namespace tensorhold::psd
