// The text of a flag, as the value that it stands for. All throw kInvalidArgument.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensorhold/time.h"

namespace tensorhold::cli {

std::map<std::string, std::string> assignments(const std::vector<std::string>& words);  // KEY=VALUE each
std::string one_of(const std::string& text, const std::vector<std::string>& words);
int whole_number(const std::string& text, int least, int most);
Duration some_time(const std::string& text);  // above 0

}  // namespace tensorhold::cli
