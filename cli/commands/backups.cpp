// psctl backup, restore and checkpoint verify: folders on this machine.
#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/render/confirm.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/backup.h"

namespace tensorhold::cli {
namespace {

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

// A page may wait its turn behind a busy table.
ClientOptions patient(const Arguments& arguments) {
  return {.name = "psctl",
          .timeout = std::max<Duration>(arguments.timeout, std::chrono::minutes(1)),
          .key_file = arguments.key_file};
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
    found.trouble +=
        fmt::format("{}left alone, as used since an earlier restore: {}; --replace restores all again",
                    found.trouble.empty() ? "" : "\n", quoted_list(used));
  }
  return found;
}

}  // namespace

Findings backup(Survey& cluster, const Arguments& arguments) {
  cluster.require_all("nothing was written");
  return findings_of(
      back_up(connect(arguments.address, patient(arguments)), arguments.folder, progress_bars()));
}

Findings restore(Survey& cluster, const Arguments& arguments) {
  cluster.require_all("nothing was restored");
  const auto may_replace = [&arguments](const std::vector<std::string>& names) {
    Listing doomed{.columns = {{"name", "NAME"}}};
    for (const std::string& name : names) doomed.rows.emplace_back(Dict{{"name", name}});
    return arguments.yes ||
           confirm(doomed, "Replace these, for good?", "what is replaced cannot be brought back");
  };
  RestoreOptions options{.client = patient(arguments), .progress = progress_bars()};
  if (arguments.replace) options.may_replace = may_replace;
  return findings_of(restore_backup(arguments.address, arguments.folder, options));
}

Findings verify(const Arguments& arguments) {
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
  for (const VerifiedCheckpoint& it : verify_checkpoints(arguments.folder, progress_bars())) {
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
    if (!it.damage.empty()) found.trouble += (found.trouble.empty() ? "" : "\n") + it.damage;
  }
  return found;
}

}  // namespace tensorhold::cli
