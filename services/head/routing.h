// Finds the service for an operation, at compile time.
#pragma once

#include "services/references/references.h"

namespace tensorhold {

// A service takes an operation by having a `serve()` for it. The operation lives as long as the request.
template <class Service, class Op>
concept Serves = requires(Service& service, const IncomingPtr& incoming, const Op& operation) {
  service.serve(incoming, operation);
};

template <class Op, class... Services>
concept ServedByOneOf = (Serves<Services, Op> || ...);

// Calls the one `serve()` for the operation. That may give an Answer, the future of one, or the future of a
// value, which `references` then packs.
template <class Op, class Service, class... Others>
Future<Answer> route(const References& references, const IncomingPtr& incoming, const Op& operation,
                     Service& service, Others&... others) {
  static_assert((int{Serves<Service, Op>} + ... + int{Serves<Others, Op>}) == 1,
                "exactly one service must have a serve() for each operation");
  if constexpr (!Serves<Service, Op>) {
    return route(references, incoming, operation, others...);
  } else {
    auto served = service.serve(incoming, operation);
    if constexpr (std::is_same_v<decltype(served), Answer>) {
      return ready_future(std::move(served));
    } else if constexpr (std::is_same_v<decltype(served), Future<Value>>) {
      return served.then(
          [&references](const Future<Value>& value) { return references.answer_with(value.get()); });
    } else {
      return served;
    }
  }
}

}  // namespace tensorhold
