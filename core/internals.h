// The one way by which the library, its programs and its tests reach what a public handle holds.
#pragma once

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

}  // namespace tensorhold
