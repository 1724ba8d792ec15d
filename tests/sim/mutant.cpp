// Linked with one safeguard taken out of the product. Succeeds only if some seed shows the violation that
// the argument names, which is the one that this safeguard is there to prevent.
#include <cstdio>
#include <string_view>

#include "sim/programs.h"

int main(int argc, char** argv) {
  using namespace tensorhold::sim;
  const auto program = argc <= 2                              ? run_references
                       : std::string_view(argv[2]) == "power" ? run_power_cuts
                                                              : run_timers;
  for (std::uint64_t seed = 1; argc >= 2 && seed <= 2000; ++seed) {
    const std::string violation = sweep(program, seed, 1).violation.value_or("");
    if (violation.find(argv[1]) == std::string::npos) continue;
    std::puts(violation.c_str());
    return 0;
  }
  std::puts("no seed noticed that the safeguard is gone");
  return 1;
}
