// Linked with one safeguard taken out of the product. Succeeds only if a story or some seed shows the
// violation that the argument names, which is the one that this safeguard is there to prevent.
#include <cstdio>
#include <map>
#include <string_view>

#include "sim/programs.h"
#include "sim/stories.h"

int main(int argc, char** argv) {
  using namespace tensorhold::sim;
  Stories stories = journal_stories();
  stories.merge(Stories(publishing_stories()));
  stories.merge(Stories(replica_stories()));
  if (argc > 2 && stories.contains(argv[2])) {
    try {
      stories.at(argv[2])();
      std::puts("the story did not notice that the safeguard is gone");
      return 1;
    } catch (const std::exception& violation) {
      std::puts(violation.what());
      return std::string_view(violation.what()).find(argv[1]) == std::string_view::npos ? 1 : 0;
    }
  }
  const std::map<std::string_view, Coverage (*)(std::uint64_t)> programs = {{"blackouts", run_blackouts},
                                                                            {"references", run_references},
                                                                            {"power", run_power_cuts},
                                                                            {"timers", run_timers},
                                                                            {"twins", run_twins}};
  const auto program = programs.at(argc > 2 ? argv[2] : "references");
  for (std::uint64_t seed = 1; argc >= 2 && seed <= 2000; ++seed) {
    const std::string violation = sweep(program, seed, 1).violation.value_or("");
    if (violation.find(argv[1]) == std::string::npos) continue;
    std::puts(violation.c_str());
    return 0;
  }
  std::puts("no seed noticed that the safeguard is gone");
  return 1;
}
