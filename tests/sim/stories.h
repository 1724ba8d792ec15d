// Races that are played out once, by name. Each throws a Violation if a promise is broken, so a mutant can
// run it too.
#pragma once

#include <map>
#include <string_view>

namespace tensorhold::sim {

using Stories = std::map<std::string_view, void (*)()>;

const Stories& journal_stories();
const Stories& publishing_stories();
const Stories& replica_stories();

}  // namespace tensorhold::sim
