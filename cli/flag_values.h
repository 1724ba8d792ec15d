// Reads the words of a command line as values. Each function throws kInvalidArgument for text that does not
// fit.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/time.h"

namespace tensorhold::cli {

std::map<std::string, std::string> assignments(const std::vector<std::string>& words);  // KEY=VALUE each
std::string one_of(const std::string& text, const std::vector<std::string>& words);
int whole_number(const std::string& text, int least, int most);
Duration some_time(const std::string& text);  // above 0

// A folder's path, with ~ expanded. It must not be empty.
std::string folder_path(const std::string& text);

// A setting of a named object. "none" is infinity; times take units, and come out in seconds.
double parse_setting(std::string_view key, std::string_view text);

// What parse_setting() reads back exactly.
std::string setting_in_words(std::string_view key, double value);

}  // namespace tensorhold::cli
