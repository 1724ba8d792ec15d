// psctl backup, restore and checkpoint verify: folders on this machine.
#include <memory>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/render/output.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/backup.h"

namespace tensorhold::cli {
namespace {

struct FolderOptions {
  std::string folder;
};

struct RestoreBackupOptions {
  std::string folder;
  bool replace = false;
  bool yes = false;
};

// A bar for each stage, one after the other.
ProgressSink progress_bars() {
  struct Stage {
    std::string doing;
    std::optional<Progress> bar;
  };
  return
      [stage = std::make_shared<Stage>()](std::string_view doing, std::uint64_t done, std::uint64_t total) {
        if (!stage->bar || doing != stage->doing) stage->bar.emplace(stage->doing = doing);
        stage->bar->update(done, total);
      };
}

Findings findings_of(const std::vector<CopiedObject>& objects) {
  Findings found{
      {.columns = {{"name", "NAME"}, {"kind", "KIND"}, {"bytes", "SIZE", Unit::kBytes}, {"result", "RESULT"}},
       .when_empty = "No named objects."}};
  std::vector<std::string> incomplete;
  std::vector<std::string> used;
  for (const auto& [name, kind, bytes, result] : objects) {
    found.listing.rows.emplace_back(
        Dict{{"name", name}, {"kind", kind}, {"bytes", bytes}, {"result", result}});
    if (result == "incomplete") incomplete.push_back(name);
    if (result == "used since restored") used.push_back(name);
  }
  if (!incomplete.empty()) {
    found.trouble = fmt::format("the backup lacks a part of {}, which was lost, or being created or dropped",
                                quoted_list(incomplete));
  }
  if (!used.empty()) {
    found.add_trouble(fmt::format(
        "left alone, as used since an earlier restore: {}; --replace restores all again", quoted_list(used)));
  }
  return found;
}

Findings backup(ClusterView& cluster, const FolderOptions& options) {
  cluster.require_all("nothing was written");
  return findings_of(back_up(connect(cluster.connection().address, cluster.patient_client()), options.folder,
                             progress_bars()));
}

Findings restore(ClusterView& cluster, const RestoreBackupOptions& options) {
  cluster.require_all("nothing was restored");
  const auto may_replace = [&options](const std::vector<std::string>& names) {
    Listing doomed{.columns = {{"name", "NAME"}}};
    for (const std::string& name : names) doomed.rows.emplace_back(Dict{{"name", name}});
    return options.yes ||
           confirm(doomed, "Replace these, for good?", "what is replaced cannot be brought back");
  };
  RestoreOptions how{.client = cluster.patient_client(), .progress = progress_bars()};
  if (options.replace) how.may_replace = may_replace;
  return findings_of(restore_backup(cluster.connection().address, options.folder, how));
}

Findings verify(const FolderOptions& options) {
  Findings found{{.columns = {{"path", "PATH"},
                              {"owner", "OWNER"},
                              {"tag", "TAG"},
                              {"time", "TIME"},
                              {"objects", "OBJECTS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"state", "STATE"},
                              {"not_finite"},
                              {"damage"}}}};
  const auto or_none = [](const std::string& text) { return text.empty() ? Value() : text; };
  for (const VerifiedCheckpoint& it : verify_checkpoints(options.folder, progress_bars())) {
    found.listing.rows.emplace_back(Dict{
        {"path", it.path},
        {"owner", or_none(it.owner)},
        {"tag", or_none(it.tag)},
        {"time", it.time > 0 ? utc_time(it.time) : Value()},
        {"objects", it.objects},
        {"bytes", it.bytes},
        {"state", !it.damage.empty()      ? "damaged"
                  : it.not_finite.empty() ? "ok"
                                          : "not finite"},
        {"not_finite", it.not_finite.empty() ? Value() : List(it.not_finite.begin(), it.not_finite.end())},
        {"damage", or_none(it.damage)}});
    if (!it.damage.empty()) found.add_trouble(it.damage);
  }
  return found;
}

}  // namespace

void declare_backup(Command psctl) {
  const Command command = psctl.add_command("backup", "Copy every set, table and publication to this machine",
                                            "psctl backup monday");
  add_folder(command, "A new folder", runs(command, backup).folder);
}

void declare_restore(Command psctl) {
  const Command command =
      psctl.add_command("restore", "Copy a backup into a cluster of any size", "psctl restore monday");
  RestoreBackupOptions& out = runs(command, restore);
  add_folder(command, "From psctl backup", out.folder);
  command.add_switch("--replace", "Drop the objects that have the same names", out.replace);
  command.add_switch("-y,--yes", "Replace without asking", out.yes);
}

void declare_verify(Command checkpoint) {
  const Command command =
      checkpoint.add_command("verify", "Read checkpoints on this machine, and report damage",
                             "psctl checkpoint verify /var/lib/tensorhold");
  add_folder(command, "A data directory, a backup or one checkpoint", runs(command, verify).folder);
}

}  // namespace tensorhold::cli
