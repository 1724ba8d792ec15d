#include "transport/session/handling.h"

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

std::string Handling::describe() const {
  constexpr std::size_t kLongestSubject = 100;
  if (subject.empty()) return std::string(method);
  return fmt::format("{} '{}'", method, printable(subject.substr(0, kLongestSubject)));
}

}  // namespace tensorhold
