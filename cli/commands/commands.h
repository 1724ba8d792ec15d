// The commands, by family. They throw kInvalidArgument for wrong usage, and other errors for failure.
#pragma once

#include <string>

#include "cli/arguments.h"
#include "cli/render/listing.h"
#include "cli/survey.h"

namespace tensorhold::cli {

enum ExitStatus : int { kFine = 0, kFailed = 1, kWrongUsage = 2, kFoundTrouble = 3 };

struct Findings {
  Listing listing;
  std::string trouble;  // what is wrong beside owners that failed, if anything
};

using Query = Findings (*)(Survey&, const Arguments&);
using Errand = Findings (*)(const Arguments&);     // needs no cluster
using Program = ExitStatus (*)(const Arguments&);  // does its own printing

// members.cpp
Findings status(Survey& cluster, const Arguments& arguments);
Findings debug_info(Survey& cluster, const Arguments& arguments);
Findings functions(Survey& cluster, const Arguments& arguments);

// objects.cpp
Listing object_listing(std::vector<ObjectInfo> objects);
Findings list_objects(Survey& cluster, const Arguments& arguments);
Findings describe(Survey& cluster, const Arguments& arguments);
Findings remove_objects(Survey& cluster, const Arguments& arguments);

// alter.cpp
Findings alter(Survey& cluster, const Arguments& arguments);

// import.cpp and export.cpp
Findings import_file(Survey& cluster, const Arguments& arguments);
Findings export_file(Survey& cluster, const Arguments& arguments);

// checkpoints.cpp
Findings create_checkpoint(Survey& cluster, const Arguments& arguments);
Findings list_checkpoints(Survey& cluster, const Arguments& arguments);
Findings restore_checkpoint(Survey& cluster, const Arguments& arguments);
Findings remove_checkpoint(Survey& cluster, const Arguments& arguments);

// backups.cpp
Findings backup(Survey& cluster, const Arguments& arguments);
Findings restore(Survey& cluster, const Arguments& arguments);
Findings verify(const Arguments& arguments);

// bench.cpp
Findings bench(Survey& cluster, const Arguments& arguments);

// keygen.cpp
Findings keygen(const Arguments& arguments);

// leases.cpp
Findings leases(Survey& cluster, const Arguments& arguments);
Findings revoke_leases(Survey& cluster, const Arguments& arguments);

// references.cpp
Findings references(Survey& cluster, const Arguments& arguments);
Findings leaks(Survey& cluster, const Arguments& arguments);

// top.cpp
ExitStatus top(const Arguments& arguments);

// completion.cpp
ExitStatus completion_script(const Arguments& arguments);

// trace.cpp
Findings trace(Survey& cluster, const Arguments& arguments);

// up.cpp. Runs a local cluster until a signal ends it.
ExitStatus up(const Arguments& arguments);

}  // namespace tensorhold::cli
