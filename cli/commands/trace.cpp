// psctl trace: what all owners do in the next seconds, as one Chrome trace.
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct TraceOptions {
  Duration span = std::chrono::seconds(5);
  std::string file;
};

void write_file(const std::string& path, std::ios::openmode mode, std::string_view content) {
  std::ofstream file(path, mode);
  if (file << content) file.close();
  if (!file.fail()) return;
  const std::string why = std::generic_category().message(errno);
  throw unavailable("cannot write '{}': {}", printable(path), why);
}

void require_no_other_content(const std::string& path) {
  constexpr std::string_view kOpening = R"({"traceEvents")";
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return;
  std::string start(kOpening.size(), ' ');
  std::ifstream file(path);
  file.read(start.data(), std::ssize(start));
  if (file.gcount() == 0 || start == kOpening) return;
  throw conflict("'{}' exists, and is not a trace; remove it, or give another name", printable(path));
}

Findings trace(ClusterView& cluster, const TraceOptions& options) {
  require_no_other_content(options.file);
  // A bad path shows before the wait, and an older trace there lasts until the new one is complete.
  write_file(options.file, std::ios::app, "");

  const auto spans = std::make_shared<Trace>();
  std::map<std::string, Future<>> requests;
  for (const std::string& owner : cluster.healthy()) {
    requests.emplace(owner, cluster.client().record(owner, options.span, spans));
  }
  for (const auto& [owner, request] : requests) cluster.answered(owner, request);
  if (cluster.healthy().empty()) throw unavailable("no owner gave a trace");
  write_file(options.file, std::ios::trunc, spans->to_json());

  return {{.columns = {{"file", "FILE"},
                       {"seconds", "TIME", Unit::kSeconds},
                       {"spans", "SPANS", Unit::kCount},
                       {"dropped_spans", "DROPPED", Unit::kCount}},
           .rows = {Dict{{"file", options.file},
                         {"seconds", to_seconds(options.span)},
                         {"spans", spans->spans().size()},
                         {"dropped_spans", spans->dropped()}}}}};
}

}  // namespace

void declare_trace(Command psctl) {
  const Command command = psctl.add_command("trace", "Record the owners' requests as a Chrome trace",
                                            "psctl trace --seconds 10 trace.json");
  TraceOptions& out = runs(command, trace);
  command.add_option("--seconds", "N", "How long to record [5]",
                     [&](const std::string& text) { out.span = some_time(text); });
  command
      .add_option("FILE", "", "Opens in Perfetto or chrome://tracing",
                  [&](const std::string& text) { out.file = expand_home(text); })
      .required();
}

}  // namespace tensorhold::cli
