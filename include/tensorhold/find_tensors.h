// How a future finds the tensors in its value, and so the GPUs that it must order its waiters on.
//
// It looks into vectors, maps, pairs, tuples and optionals. For a type of your own, declare beside it:
//
//   void find_tensors(const Batch& batch, tensorhold::TensorList& found) { found.add(batch.images); }
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace tensorhold {

class Tensor;
class TensorList;
class Tensors;

// Outranks any hook that a value would reach only by being converted.
template <class T>
void find_tensors(const T& value, TensorList& found) = delete;

template <class T>
concept HasTensorHook = requires(const T& value, TensorList& found) { find_tensors(value, found); };

template <class T>
inline constexpr bool kMayHoldTensors = std::is_same_v<T, Tensor> || HasTensorHook<T>;
template <>
inline constexpr bool kMayHoldTensors<Tensors> = true;
template <class T>
inline constexpr bool kMayHoldTensors<const T> = kMayHoldTensors<T>;
template <class T>
inline constexpr bool kMayHoldTensors<std::optional<T>> = kMayHoldTensors<T>;
template <class T, class Allocator>
inline constexpr bool kMayHoldTensors<std::vector<T, Allocator>> = kMayHoldTensors<T>;
template <class Key, class T, class... Rest>
inline constexpr bool kMayHoldTensors<std::map<Key, T, Rest...>> = kMayHoldTensors<T>;
template <class... T>
// NOLINTNEXTLINE(misc-redundant-expression): two of the types may be the same
inline constexpr bool kMayHoldTensors<std::tuple<T...>> = (kMayHoldTensors<T> || ...);
template <class First, class Second>
inline constexpr bool kMayHoldTensors<std::pair<First, Second>> = kMayHoldTensors<std::tuple<First, Second>>;

// Points into the values that were added.
class TensorList {
 public:
  template <class T>
  void add(const T& value) {
    if constexpr (!kMayHoldTensors<T>) {
      return;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      tensors_.push_back(&value);
    } else if constexpr (HasTensorHook<T>) {
      find_tensors(value, *this);
    } else if constexpr (requires { value.has_value(); }) {
      if (value) add(*value);
    } else if constexpr (requires { value.begin(); }) {
      for (const auto& item : value) add(item);
    } else {
      std::apply([this](const auto&... items) { (add(items), ...); }, value);
    }
  }

  const std::vector<const Tensor*>& tensors() const { return tensors_; }

 private:
  std::vector<const Tensor*> tensors_;
};

}  // namespace tensorhold
