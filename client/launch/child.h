// Starting the programs of a local cluster, and waiting for them.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/future.h"

namespace tensorhold::launch {

struct Child {
  std::vector<std::string> command;  // a bare program is looked for in PATH
  std::vector<std::string> environment;

  // The descriptors that it gets, by their numbers there. Otherwise it reads /dev/null, and shares this
  // process's output.
  std::map<int, int> descriptors;
};

// In a process group of its own, so that it does not see a Ctrl-C that is meant for its parent. Throws
// kUnavailable.
pid_t spawn(Child child);

// This process's variables, but for those that start with one of `prefixes`.
std::vector<std::string> environment_without(std::initializer_list<std::string_view> prefixes);

// The text of an errno.
std::string reason(int error);

// False if `condition` does not hold by the deadline. It sleeps on a future, which heeds interrupts.
template <class F>
bool eventually(Time deadline, F condition, Duration period = std::chrono::milliseconds(2)) {
  const Promise<> never;
  while (!condition()) {
    if (Time::clock::now() >= deadline) return false;
    never.future().wait_for(period);
  }
  return true;
}

}  // namespace tensorhold::launch
