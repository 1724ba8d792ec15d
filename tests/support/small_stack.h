// For showing that something does not recurse.
#pragma once

#include <pthread.h>

#include <cstddef>

namespace tensorhold {

// Every thread that starts while this lives has a stack of 256 KiB.
class SmallStacks {
 public:
  SmallStacks() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, kSanitizerBytes + (std::size_t{256} << 10));
    pthread_setattr_default_np(&small);
    pthread_attr_destroy(&small);
  }
  SmallStacks(const SmallStacks&) = delete;
  SmallStacks& operator=(const SmallStacks&) = delete;
  ~SmallStacks() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
#ifdef __SANITIZE_THREAD__
  static constexpr std::size_t kSanitizerBytes = std::size_t{1} << 20;  // its thread-locals lie on the stack
#else
  static constexpr std::size_t kSanitizerBytes = 0;
#endif

  pthread_attr_t usual_{};
};

// The sanitizers make each link some twenty times slower. A recursion would still overflow at this length.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr int kChainLength = 20'000;
#else
inline constexpr int kChainLength = 1'000'000;
#endif

}  // namespace tensorhold
