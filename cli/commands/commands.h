// The commands. Each file declares a command or a small family: its options struct, its flags and its work.
// A command throws kInvalidArgument for wrong usage, and any other error for a failure.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/cluster_view.h"
#include "cli/command_line.h"
#include "cli/render/output.h"

namespace tensorhold::cli {

// --- Kinds of command ---

// Is given a connected cluster. psctl prints the findings, and names the owners that failed.
template <class Options>
using ClusterCommand = Findings (*)(ClusterView&, const Options&);

// Needs no cluster. psctl prints the findings.
template <class Options>
using LocalCommand = Findings (*)(const Options&);

// Connects and prints by itself.
template <class Options>
using Program = ExitStatus (*)(const GlobalOptions&, const Options&);

// Makes `work` the command's action.
void runs(Command command, std::function<Findings(ClusterView&)> work);

// The same for work that has options. These give the options for the command's flags to fill in.
template <class Options>
Options& runs(Command command, ClusterCommand<Options> work) {
  const auto options = std::make_shared<Options>();
  runs(command, [work, options](ClusterView& cluster) { return work(cluster, *options); });
  return *options;
}

template <class Options>
Options& runs(Command command, LocalCommand<Options> work) {
  const auto options = std::make_shared<Options>();
  command.set_action(
      [work, options](const GlobalOptions& globals) { return show(work(*options), {}, globals.output); });
  return *options;
}

template <class Options>
Options& runs(Command command, Program<Options> work) {
  const auto options = std::make_shared<Options>();
  command.set_action([work, options](const GlobalOptions& globals) { return work(globals, *options); });
  return *options;
}

// --- Declarations ---

void declare_commands(Command psctl);  // all of the following

void declare_alter(Command psctl);
void declare_backup(Command psctl);
void declare_bench(Command psctl);
void declare_checkpoint(Command psctl);
void declare_completion(Command psctl);
void declare_copies(Command psctl);
void declare_debug_info(Command psctl);
void declare_describe(Command psctl);
void declare_drain(Command psctl);
void declare_export(Command psctl);
void declare_functions(Command psctl);
void declare_import(Command psctl);
void declare_keygen(Command psctl);
void declare_leaks(Command psctl);
void declare_leases(Command psctl);
void declare_ls(Command psctl);
void declare_mirror(Command psctl);
void declare_partitions(Command psctl);
void declare_recover(Command psctl);
void declare_refs(Command psctl);
void declare_restore(Command psctl);
void declare_rm(Command psctl);
void declare_status(Command psctl);
void declare_top(Command psctl);
void declare_trace(Command psctl);
void declare_up(Command psctl);
void declare_verify(Command checkpoint);

// --- What commands share ---

// Adds the required argument DIR.
void add_folder(Command command, const char* help, std::string& out);

// A row for each member, in their order. A member without a report must be down, or among the cluster's
// failures.
Findings status_of_members(const ClusterView& cluster, const std::map<std::string, report::Status>& reports);

// Adds a line for the partitions that are degraded, and one for those that are moving.
void add_partition_troubles(const ClusterView& cluster, Findings& found);

Listing object_listing(std::vector<ObjectInfo> objects);

// The first argument with which a shell's script asks for completions. The shell's name and the line up to
// the cursor follow.
inline constexpr std::string_view kCompletionRequest = "__complete";

// Prints a line for each way to go on. kFailed tells the shell to offer files instead.
ExitStatus complete(const Grammar& grammar, std::string_view shell, std::string_view line);

}  // namespace tensorhold::cli
