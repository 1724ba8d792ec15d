// The boxed form of a function: the one shape in which an owner calls anything.
// Most code never sees it, since Registry derives it from a typed signature.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <typeindex>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/value.h"

namespace tensorhold {

class Client;

struct Invocation {
  const Client* client = nullptr;  // the owner's own
  Hosted self;                     // for a method
  List args;
  Dict kwargs;
  bool keeps_result = false;  // the result stays on the owner, so it may be a hosted object
};

struct Parameter {
  std::string name;

  // Whether references in this argument are replaced by their values before the function starts.
  bool by_value = true;
};

struct Function {
  std::string signature;  // "add(a: Tensor, b: Tensor) -> Tensor"

  // In positional order. Arguments that match none of them keep their references.
  std::vector<Parameter> parameters;

  // Starts the function; the future is its result. An Error that it throws or fails with reaches the
  // caller as it is. Its turn on hosted objects ends when it returns.
  std::function<Future<Value>(Invocation&)> body;

  // Runs a task on a thread fit for `body`, and must not wait. Default: the owner's workers.
  std::function<void(std::function<void()>)> executor;

  // Says whether this call takes only microseconds, so that it may skip the hop to another thread.
  std::function<bool(const Invocation&)> is_quick;

  // A call with a GPU tensor among its arguments runs `cuda_body`, or else `body` if that takes any device.
  // Otherwise it is refused, so that code for the host never meets a device pointer.
  std::function<Future<Value>(Invocation&)> cuda_body;
  bool any_device = false;

  // If set, a call keeps no order with its client's others, and does not wait for the objects of references
  // that it takes as references. The function then waits for those itself, if it needs them.
  bool starts_at_once = false;
};

struct Class {
  std::string name;
  std::type_index instance_type = typeid(void);  // what Hosted::instance points to
  std::map<std::string, Function, std::less<>> methods;
  bool any_device = false;  // for all its methods

  // If set, an instance can be fetched and passed by value, as the copy that this makes. It must not wait.
  std::function<Future<Value>(const Hosted&)> copy;
};

}  // namespace tensorhold
