#include "services/admin/permissions.h"

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// A backup is thousands of requests, and the first speaks for them all.
bool is_worth_logging(const Operation& operation) {
  const auto* dump = std::get_if<op::Dump>(&operation);
  const auto* load = std::get_if<op::Load>(&operation);
  return (dump == nullptr || dump->anew) && (load == nullptr || !load->record.empty());
}

// A worker may, but it removes the checkpoint that had the tag.
bool moves_a_tag(const Operation& operation) {
  const auto* checkpoint = std::get_if<op::Checkpoint>(&operation);
  return checkpoint != nullptr && checkpoint->action == op::Checkpoint::Action::kSupersede;
}

// As an operator would say it.
std::string describe_action(const Operation& operation) {
  const std::string subject = printable(subject_of(operation).substr(0, kMaxNameBytes));
  if (std::holds_alternative<op::Unname>(operation)) return fmt::format("drop '{}'", subject);
  if (std::holds_alternative<op::Remove>(operation)) return fmt::format("drop a part of '{}'", subject);
  if (moves_a_tag(operation)) return fmt::format("give the tag '{}' to a new checkpoint", subject);
  if (std::holds_alternative<op::Record>(operation)) return "trace";
  if (std::holds_alternative<op::Dump>(operation)) return "backup";
  return std::holds_alternative<op::Load>(operation) ? "restore an object from a backup"
                                                     : describe(operation);
}

}  // namespace

bool Permissions::has_role(const ClientInfo& client, Role role) const {
  if (!keys_) return true;
  const auto grant = keys_->find(client.key);
  return grant != keys_->end() && grant->second.role >= role;
}

// Whatever is not named here is for admins, so that a new operation is shut until someone opens it.
Role Permissions::role_for(const Operation& operation) const {
  using enum Role;
  if (is_one_of<op::Fetch, op::Fork, op::Drop, op::Share, op::Adopt, op::Lookup, op::Open,
                op::ListGenerations, op::Scan, op::Latest, op::Select, op::Inspect, op::Unreadable>(
          operation)) {
    return kReader;
  }
  if (is_one_of<op::Put, op::Call, op::Bind, op::CreateShard, op::Commit, op::Configure,
                op::CountRejectedPush, op::Leave, op::Publish, op::ReadState, op::WriteState, op::Import>(
          operation)) {
    return kWorker;
  }
  const auto decide = Overloaded{
      [](const op::SetRequest& access) {
        return access.action == op::SetRequest::Action::kPull ? kReader : kWorker;
      },
      [](const op::Rows& rows) {
        return rows.action == op::Rows::Action::kPeek || rows.action == op::Rows::Action::kCount ? kReader
                                                                                                 : kWorker;
      },
      [](const op::Checkpoint& checkpoint) {
        return checkpoint.action <= op::Checkpoint::Action::kSupersede ? kWorker : kAdmin;
      },
      // A creator tidies up after itself and others.
      [this](const op::Remove& remove) { return is_committed(remove.set) ? kAdmin : kWorker; },
      [this](const op::Unname& unname) {
        const auto named = directory_.entries().find(unname.name);
        return named != directory_.entries().end() && std::holds_alternative<RRef>(named->second.state)
                   ? kWorker
                   : kAdmin;
      },
      [](const auto&) { return kAdmin; },
  };
  return std::visit(decide, operation);
}

bool Permissions::is_committed(const ObjectKey& set) const {
  const auto part = parts_.entries().find(set);
  const auto named = directory_.entries().find(set.name);
  return (part != parts_.entries().end() && part->second->in_use) ||
         (named != directory_.entries().end() && named->second.generation == set.generation &&
          std::holds_alternative<Directory::Committed>(named->second.state));
}

std::string Permissions::describe_sender(const ClientInfo& client) const {
  const auto grant = keys_ ? keys_->find(client.key) : AuthorizedKeys::const_iterator();
  const std::string key =
      keys_ && grant != keys_->end() ? fmt::format(", with the key '{}'", grant->second.name) : "";
  return fmt::format("'{}' (pid {} on {}{})", client.holder, client.pid, client.host, key);
}

void Permissions::require(const ClientInfo& client, const Operation& operation) const {
  const Role needed = role_for(operation);
  const bool allowed = has_role(client, needed);
  if ((needed == Role::kAdmin && is_worth_logging(operation)) || moves_a_tag(operation)) {
    log_(allowed ? LogLevel::kInfo : LogLevel::kWarning,
         fmt::format("admin action{}: {} by {}", allowed ? "" : " denied", describe_action(operation),
                     describe_sender(client)));
  }
  if (allowed) return;
  const auto* rows = std::get_if<op::Rows>(&operation);
  const bool creates_rows = rows != nullptr && rows->action == op::Rows::Action::kPull;
  throw permission_denied("this takes a key with the role {}{}", name_of(needed),
                          creates_rows ? "; a reader pulls with create=False" : "");
}

}  // namespace tensorhold
