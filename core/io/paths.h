// Paths as users write them.
#pragma once

#include <string>

namespace tensorhold {

// Replaces a leading `~` or `~user` by that home folder. A shell does so too, but not after `--flag=`, in
// quotes, or in a file or a variable. `~name` stays as it is if there is no such user. Throws
// kInvalidArgument if this user has no home folder.
std::string expand_home(const std::string& path);

}  // namespace tensorhold
