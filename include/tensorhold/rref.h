// Remote references.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

class Fork;
class Value;

void find_tensors(const Value& value, TensorList& found);

using List = std::vector<Value>;
using Dict = std::vector<std::pair<std::string, Value>>;  // keeps its order

// The source line that made a reference, which `psctl refs` shows. Leave it to its default.
struct Site {
  const char* file = "";  // must last as long as the process
  std::uint32_t line = 0;

  static constexpr Site here(std::source_location at = std::source_location::current()) {
    return {at.file_name(), at.line()};
  }
};

struct CallOptions;

struct FetchOptions {
  std::optional<Tensor> out;  // filled with the value, which must be a tensor of its shape and dtype
  Timeout timeout;
  std::optional<Device>
      device;  // where the value's tensors arrive; default: the host, wherever they are kept
};

struct ShareOptions {
  Duration ttl = std::chrono::seconds(60);
  std::uint32_t uses = 1;
  Timeout timeout;
};

// A handle on an object that an owner keeps for as long as anyone holds one.
//
// Copies share one fork, which is dropped when the last of them is released or destroyed. Like a
// shared_ptr, one RRef may be used by many threads, but not while one of them changes it. Every
// method of a released RRef throws kClosed, except release() and released().
class RRef {
 public:
  RRef() = default;
  explicit RRef(std::shared_ptr<Fork> fork) : fork_(std::move(fork)) {}

  const std::string& owner() const;
  std::string id() const;  // the same for every holder

  // Whether the owner has acknowledged this fork. For the result of remote() that is when the
  // function has finished.
  bool confirmed() const;

  // Waits for the value, and copies it here. Throws what the function behind it threw.
  Value to_here(const FetchOptions& options = {}, Site site = Site::here()) const;
  Future<Value> to_here_async(const FetchOptions& options = {}, Site site = Site::here()) const;

  // The value itself, for code that runs in the owner's process. Its tensors are frozen.
  Value local_value(Timeout timeout = {}) const;

  // "Tensor", "list", a hosted object's class, ...
  std::string type(Timeout timeout = {}) const;

  // Run a method of a hosted object; see Client::call and Client::remote.
  Value call(const std::string& method, List args, const CallOptions& options,
             Site site = Site::here()) const;
  Value call(const std::string& method, List args, Site site = Site::here()) const;
  Future<Value> call_async(const std::string& method, List args, const CallOptions& options,
                           Site site = Site::here()) const;
  Future<Value> call_async(const std::string& method, List args, Site site = Site::here()) const;
  RRef remote(const std::string& method, List args, const CallOptions& options,
              Site site = Site::here()) const;
  RRef remote(const std::string& method, List args, Site site = Site::here()) const;

  // A ticket: a string that any client of this cluster can adopt. It keeps the object alive, also
  // beyond this process's end, until its uses or its time run out.
  std::string share(const ShareOptions& options = {}, Site site = Site::here()) const;

  void release() { fork_.reset(); }
  bool released() const { return fork_ == nullptr; }

 private:
  friend struct detail::Internals;

  std::shared_ptr<Fork> fork_;
};

}  // namespace tensorhold
