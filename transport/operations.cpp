#include "transport/operations.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

std::string ObjectId::to_string() const { return fmt::format("{:016x}-{}", origin, request); }

Device landing_of(const WireValue& value, Device device) {
  const auto is_blob = [](const Node& item) { return std::holds_alternative<node::Blob>(item); };
  return device.is_host() || std::ranges::any_of(value, is_blob) ? Device() : device;
}

std::string_view method_of(const Operation& operation) {
  if (const auto* call = std::get_if<op::Call>(&operation); call != nullptr && call->keep_result) {
    return "remote";
  }
  if (const auto* access = std::get_if<op::SetRequest>(&operation)) {
    if (access->action == op::SetRequest::Action::kPush) return access->reads.empty() ? "push" : "push_pull";
    if (access->action == op::SetRequest::Action::kAssign) return "assign";
  }
  if (const auto* rows = std::get_if<op::Rows>(&operation)) {
    static constexpr std::array kActions = {"pull_rows",   "pull_rows",   "push_rows",
                                            "assign_rows", "remove_rows", "count_rows"};
    return kActions.at(static_cast<std::size_t>(rows->action));
  }
  if (const auto* checkpoint = std::get_if<op::Checkpoint>(&operation)) {
    static constexpr std::array kActions = {"checkpoint", "supersede_checkpoint", "remove_checkpoint",
                                            "check_checkpoint", "restore_checkpoint"};
    return kActions.at(static_cast<std::size_t>(checkpoint->action));
  }
  static constexpr std::array kMethods = {
      "unreadable", "put",    "fetch",  "fork",       "drop",        "call",    "share",
      "adopt",      "bind",   "lookup", "open",       "write",       "commit",  "unname",
      "survey",     "remove", "pull",   "configure",  "reject",      "inspect", "revoke",
      "record",     "leave",  "rows",   "scan",       "publish",     "latest",  "pull_snapshot",
      "checkpoint", "dump",   "load",   "read_state", "write_state", "import"};
  static_assert(kMethods.size() == std::variant_size_v<Operation>);
  return kMethods.at(operation.index());
}

std::string_view subject_of(const Operation& operation) {
  const auto subject = [](const auto& what) -> std::string_view {
    if constexpr (requires { what.set; }) {
      return what.set.name;
    } else if constexpr (requires { what.batches; }) {
      return what.batches.size() == 1 ? std::string_view(what.batches.front().table.name) : "";
    } else if constexpr (requires { what.name; }) {
      return what.name;
    } else if constexpr (requires { what.function; }) {
      return what.function;
    } else if constexpr (requires { what.topic; }) {
      return what.topic;
    } else if constexpr (requires { what.holder; }) {
      return what.holder;
    } else if constexpr (requires { what.tag; }) {
      return what.tag;
    } else {
      return "";
    }
  };
  return std::visit(subject, operation);
}

std::string describe(const Operation& operation) {
  constexpr std::size_t kLongestSubject = 100;
  const std::string_view subject = subject_of(operation);
  if (subject.empty()) return std::string(method_of(operation));
  return fmt::format("{} '{}'", method_of(operation), printable(subject.substr(0, kLongestSubject)));
}

bool concerns_named_objects(const Operation& operation) {
  return is_one_of<op::SetRequest, op::Rows, op::Open, op::CreateShard, op::Commit, op::Unname, op::Remove,
                   op::Configure, op::Leave, op::Scan, op::Publish, op::Latest, op::Checkpoint, op::Dump,
                   op::Load, op::ReadState, op::WriteState, op::Import>(operation);
}

}  // namespace tensorhold
