// The one way by which the library, its programs and its tests reach what a public handle holds.
#pragma once

#include <memory>

namespace tensorhold {
namespace detail {

// A friend of Future, RRef, Client, ParameterSet and Table. The installed headers only declare it.
struct Internals {
  template <class Handle>
  static const auto& state(const Handle& handle) {
    return handle.state_;
  }

  template <class Reference>
  static const auto& fork(const Reference& reference) {
    return reference.fork_;
  }
};

}  // namespace detail

// The shared_ptr to the state that all copies of a Future, Client, ParameterSet or Table have in common.
template <class Handle>
const auto& state_of(const Handle& handle) {
  return detail::Internals::state(handle);
}

// Whether nobody else holds `shared`. If so, all that former holders did happens before the return.
template <class T>
bool is_sole_holder(const std::shared_ptr<T>& shared) {
  if (shared.use_count() != 1) return false;
  // use_count() is a relaxed load. Dropping a copy acquires what former holders released when they
  // dropped theirs. A fence would too, but ThreadSanitizer does not model fences.
  std::shared_ptr<T>(shared).reset();
  return true;
}

}  // namespace tensorhold
