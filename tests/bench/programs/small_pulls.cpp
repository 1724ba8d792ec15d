// A C++ client whose allocations are counted.
//
//   small_pulls ADDRESS tcp|shared
//
// reads numbers. For each it pulls 16 floats that many times, one pull after the other, and prints "done".
#include <iostream>
#include <string_view>

#include "tensorhold/client.h"

int main(int argc, char** argv) try {
  using namespace tensorhold;
  if (argc != 3) {
    std::cerr << "usage: small_pulls ADDRESS tcp|shared\n";
    return 2;
  }
  const Client client = connect(argv[1], {.shared_memory = std::string_view(argv[2]) == "shared"});
  // Like many real names, this one is too long to lie inside a std::string.
  const ParameterSet set = client.parameters("benchmark/sixteen-floats", {{"", Tensor::zeros({16})}});
  for (int pulls = 0; std::cin >> pulls;) {
    while (pulls-- > 0) set.pull();
    std::cout << "done\n" << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
