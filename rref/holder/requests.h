// What a holder asks of owners about references and functions. None of these waits, except for room
// among the pending requests; a bad argument throws at once.
#pragma once

#include <string>

#include "rref/holder/holder.h"

namespace tensorhold {

struct Callee {
  MemberIndex owner = 0;
  const std::string& function;
  std::shared_ptr<Fork> target;  // if `function` is a method
};

// With `borrow`, the value's tensors must be left alone until the reference is confirmed or broken.
RRef start_put(Holder& holder, MemberIndex owner, Value value, bool borrow, Time deadline, Site site,
               Device device = {});

RRef start_remote(Holder& holder, const Callee& callee, List args, const CallOptions& options, Site site);
Future<Value> start_call(Holder& holder, const Callee& callee, List args, const CallOptions& options,
                         Site site, bool copy = false);

Future<Value> start_fetch(const std::shared_ptr<Fork>& fork, const FetchOptions& options, Site site);
Future<Value> start_fetch_type(const std::shared_ptr<Fork>& fork, Timeout timeout);

Future<std::string> start_share(const std::shared_ptr<Fork>& fork, const ShareOptions& options, Site site);
Future<RRef> start_adopt(Holder& holder, const std::string& ticket, Timeout timeout, Site site);

Future<> start_bind(Holder& holder, const std::string& name, const RRef& ref, Timeout timeout, Site site);
Future<RRef> start_lookup(Holder& holder, const std::string& name, Timeout timeout, Site site);

Future<Value> start_inspect(Holder& holder, Destination to, const std::string& topic, Dict arguments,
                            Timeout timeout);

// Any request to a partition whose reply is a value.
Future<Value> request_value(Holder& holder, PartitionId partition, Submission submission);

}  // namespace tensorhold
