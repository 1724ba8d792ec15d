// The names in an owner's data directory, for the owner and for whoever checks it from outside.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/io/disk.h"

namespace tensorhold {

inline constexpr const char* kOwnerFile = "owner.json";
inline constexpr const char* kLockFile = "lock";
inline constexpr const char* kWitnessFile = "has-checkpoints";
inline constexpr const char* kCleanStopFile = "clean-stop.json";  // of format 1
inline constexpr const char* kProgressFile = "progress";
inline constexpr const char* kJournalFolder = "journal";
inline constexpr const char* kCheckpointsFolder = "checkpoints";
inline constexpr const char* kReceivedFile = "received";  // in a checkpoint that another copy wrote

// Those of a replicated owner, which has a data directory like the above for each of its copies.
inline constexpr const char* kMapFile = "map.json";
inline constexpr const char* kPartitionsFolder = "partitions";

std::string name_of_checkpoint(std::uint64_t number);

// Empty for a name that is not ours: the folder may hold the user's files too.
std::optional<std::uint64_t> number_of_checkpoint(std::string_view name);

// The numbers of the checkpoints in `folder`, the oldest first.
std::vector<std::uint64_t> checkpoint_numbers_in(Disk& disk, const std::string& folder);

// Whether an owner has left any of its files there.
bool is_data_directory(Disk& disk, const std::string& path);

// The data directories directly inside `path`, which is where local clusters keep them.
std::vector<std::string> data_directories_in(Disk& disk, const std::string& path);

}  // namespace tensorhold
