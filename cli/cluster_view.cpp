#include "cli/cluster_view.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// An operator has come to look at what is left, or to mend it.
void warn_of_rollback(const Error& news) { fmt::print(stderr, "psctl: {}\n", news.what()); }

Client connect_to_any(const ConnectionOptions& options) {
  try {
    return connect(options.address, {.name = "psctl",
                                     .timeout = options.timeout,
                                     .key_file = options.key_file,
                                     .on_rollback = warn_of_rollback,
                                     .on_unseen_failures = [](const std::string&) {}});
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    throw unavailable(
        "{}\n  --addr or $TENSORHOLD_ADDR takes an owner's --listen address, not its metrics port. With a "
        "comma list of them, one that is up is enough.",
        error.what());
  }
}

}  // namespace

ClusterView::ClusterView(ConnectionOptions connection)
    : connection_(std::move(connection)), client_(connect_to_any(connection_)) {}

ClusterView::~ClusterView() { client_.close(Duration::zero()); }

ClientOptions ClusterView::patient_client() const {
  return {.name = "psctl",
          .timeout = std::max<Duration>(connection_.timeout, std::chrono::minutes(1)),
          .key_file = connection_.key_file,
          .on_rollback = warn_of_rollback};
}

std::vector<std::string> ClusterView::healthy() const {
  std::vector<std::string> names;
  for (const Member& member : client_.members()) {
    if (!failures_.contains(member.name) && (only_.empty() || only_ == member.name))
      names.push_back(member.name);
  }
  return names;
}

void ClusterView::narrow_to(const std::string& owner) {
  const std::vector<std::string> names = healthy();
  if (std::ranges::count(names, owner) == 0) {
    throw not_found("no member is named '{}' (there are {}){}", printable(owner), quoted_list(names),
                    did_you_mean(owner, names));
  }
  only_ = owner;
}

void ClusterView::start_over(Duration timeout) {
  failures_.clear();
  timeout_ = timeout;
}

void ClusterView::require_all(std::string_view consequence) {
  ask(report::StatusQuery());
  if (!failures_.empty()) throw unavailable("every owner is needed for this; {}", consequence);
}

std::vector<std::string> ClusterView::failure_messages() const {
  std::vector<std::string> lines;
  lines.reserve(failures_.size());
  for (const auto& [owner, error] : failures_)
    lines.push_back(printable(fmt::format("no answer from {}: {}", owner, error.what())));
  return lines;
}

}  // namespace tensorhold::cli
