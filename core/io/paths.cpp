#include "core/io/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// Of this process's user if `user` is empty. Empty if there is none.
std::string home_folder_of(const std::string& user) {
  const char* const variable = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe)
  if (user.empty() && variable != nullptr && *variable != '\0') return variable;
  passwd account{};
  passwd* found = nullptr;
  std::vector<char> strings(std::size_t{64} << 10);
  if (user.empty()) {
    getpwuid_r(getuid(), &account, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &account, strings.data(), strings.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t slash = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, slash - 1);
  const std::string home = home_folder_of(user);
  if (!home.empty()) return home + path.substr(slash);
  if (!user.empty()) return path;
  throw invalid_argument("'{}' is in the home folder, and this user has none; set HOME, or give a full path",
                         printable(path));
}

}  // namespace tensorhold
