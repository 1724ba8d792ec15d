// Paths as users write them.
#pragma once

#include <string>

namespace tensorhold {

// With a leading `~` or `~user` replaced by that home folder, as a shell does. A shell does not do it after
// `--flag=`, in quotes, or for a file or a variable. `~name` stays as it is if there is no such user. Throws
// kInvalidArgument if this user has no home folder.
std::string expand_home(const std::string& path);

}  // namespace tensorhold
