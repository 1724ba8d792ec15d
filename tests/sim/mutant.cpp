// Linked with one safeguard taken out of the product: succeeds only if the simulator notices.
#include <cstdio>

#include "sim/programs.h"

int main() {
  using namespace tensorhold::sim;
  const Sweep result = sweep(run_references, 1, 2000);
  std::puts(result.violation.value_or("no seed noticed that the safeguard is gone").c_str());
  return result.violation ? 0 : 1;
}
