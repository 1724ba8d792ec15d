// Where the owners of a replicated cluster keep their map. psd's is a key in etcd.
#pragma once

#include <optional>
#include <string>

namespace tensorhold {

// One linearizable value. An owner makes one call at a time, on a thread that may wait for a second or two.
// Both throw kUnavailable for a failure that may pass, and kPermissionDenied for one that will not.
class MapStore {
 public:
  using Text = std::optional<std::string>;  // empty if there is no value

  virtual ~MapStore() = default;

  virtual Text read() = 0;

  // Stores `desired` if the value is `expected`, and gives what it is afterwards. If this throws, the swap
  // may still happen, at any later time.
  virtual Text compare_and_swap(const Text& expected, const std::string& desired) = 0;

  // For messages, such as "the key /tensorhold/main/map in etcd at http://10.0.0.1:2379".
  virtual std::string describe() const = 0;
};

}  // namespace tensorhold
