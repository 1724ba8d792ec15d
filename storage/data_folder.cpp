#include "storage/data_folder.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"

namespace tensorhold {

std::string name_of_checkpoint(std::uint64_t number) { return fmt::format("{:08}", number); }

std::optional<std::uint64_t> number_of_checkpoint(std::string_view name) {
  std::uint64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return name == name_of_checkpoint(number) ? std::optional(number) : std::nullopt;
}

std::vector<std::uint64_t> checkpoint_numbers_in(Disk& disk, const std::string& folder) {
  std::vector<std::uint64_t> numbers;
  for (const std::string& name : disk.list(folder)) {
    if (const auto number = number_of_checkpoint(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

bool is_data_directory(Disk& disk, const std::string& path) {
  return std::ranges::any_of(disk.list(path), [](const std::string& name) {
    return name == kOwnerFile || name == kWitnessFile || name == kCleanStopFile || name == kProgressFile;
  });
}

std::vector<std::string> data_directories_in(Disk& disk, const std::string& path) {
  std::vector<std::string> found;
  for (const std::string& name : disk.list(path)) {
    const std::string inner = fmt::format("{}/{}", path, name);
    try {
      if (is_data_directory(disk, inner)) found.push_back(inner);
    } catch (const Error&) {
      continue;  // a file, or someone else's folder
    }
  }
  return found;
}

}  // namespace tensorhold
