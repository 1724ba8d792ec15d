// The races of journals, sessions, votes and cuts, each told as its story. A story throws a Violation, so
// that a mutant can be run through it too.
#pragma once

#include <map>
#include <string_view>

namespace tensorhold::sim {

const std::map<std::string_view, void (*)()>& journal_stories();

}  // namespace tensorhold::sim
