#include "cli/commands/commands.h"

#include <optional>

#include "cli/flag_values.h"

namespace tensorhold::cli {

void runs(Command command, std::function<Findings(ClusterView&)> work) {
  command.set_action([work = std::move(work)](const GlobalOptions& globals) {
    std::optional<ClusterView> cluster(std::in_place, globals.connection);
    Findings found;
    try {
      found = work(*cluster);
    } catch (const Error&) {
      for (const std::string& failure : cluster->failure_messages()) complain(failure);
      throw;
    }
    std::vector<std::string> failures = cluster->failure_messages();
    cluster.reset();  // before the output, whose reader may be slow or gone
    return show(std::move(found), std::move(failures), globals.output);
  });
}

// In the order of psctl --help.
void declare_commands(Command psctl) {
  declare_up(psctl);
  declare_status(psctl);
  declare_top(psctl);
  declare_partitions(psctl);
  declare_ls(psctl);
  declare_describe(psctl);
  declare_alter(psctl);
  declare_rm(psctl);
  declare_import(psctl);
  declare_export(psctl);
  declare_mirror(psctl);
  declare_checkpoint(psctl);
  declare_backup(psctl);
  declare_restore(psctl);
  declare_drain(psctl);
  declare_copies(psctl);
  declare_recover(psctl);
  declare_keygen(psctl);
  declare_leases(psctl);
  declare_refs(psctl);
  declare_leaks(psctl);
  declare_debug_info(psctl);
  declare_functions(psctl);
  declare_bench(psctl);
  declare_trace(psctl);
  declare_completion(psctl);
}

void add_folder(Command command, const char* help, std::string& out) {
  command.add_option("DIR", "", help, [&out](const std::string& text) { out = folder_path(text); })
      .required();
}

}  // namespace tensorhold::cli
