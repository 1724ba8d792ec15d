// Compiles a loop once for each instruction set, and picks one at run time.
//
// GCC's target_clones would do the same through ifunc resolvers, but those run before
// ThreadSanitizer has started, and crash it.
#pragma once

#include <cstdint>

namespace tensorhold::cpu {

// Each includes those before it. All give the same results.
enum class Simd : std::uint8_t { kBaseline, kAvx2, kAvx512 };

#if defined(__x86_64__)

inline Simd best_simd() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c")) return Simd::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Simd::kAvx512 : Simd::kAvx2;
}

// `flatten` pulls the loop, and all that it calls, into a function that has the wider target.
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] auto run_avx2(Loop loop) {
  return loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto run_avx512(Loop loop) {
  return loop();
}

template <class Loop>
auto run_vectorised(Simd simd, Loop loop) {
  if (simd == Simd::kAvx512) return run_avx512(loop);
  if (simd == Simd::kAvx2) return run_avx2(loop);
  return loop();
}

#else

inline Simd best_simd() { return Simd::kBaseline; }

template <class Loop>
auto run_vectorised(Simd /*simd*/, Loop loop) {
  return loop();
}

#endif

}  // namespace tensorhold::cpu
