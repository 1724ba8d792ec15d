#include "services/admin/permissions.h"

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// A backup is thousands of requests, and the first speaks for them all.
bool is_worth_logging(const Operation& operation) {
  const auto* dump = std::get_if<op::Dump>(&operation);
  const auto* load = std::get_if<op::Load>(&operation);
  if (std::holds_alternative<op::TidyVersions>(operation)) return false;  // a step of a drop or a restore
  return (dump == nullptr || dump->anew) && (load == nullptr || !load->record.empty());
}

// A worker may, but it removes the checkpoint that had the tag.
bool moves_a_tag(const Operation& operation) {
  const auto* checkpoint = std::get_if<op::Checkpoint>(&operation);
  return checkpoint != nullptr && checkpoint->action == op::Checkpoint::Action::kSupersede;
}

// As an operator would say it.
std::string describe_action(const Operation& operation) {
  const Traits traits = traits_of(operation);
  const std::string subject = printable(traits.subject.substr(0, kMaxNameBytes));
  if (std::holds_alternative<op::Unname>(operation)) return fmt::format("drop '{}'", subject);
  if (std::holds_alternative<op::Remove>(operation)) return fmt::format("drop a part of '{}'", subject);
  if (moves_a_tag(operation)) return fmt::format("give the tag '{}' to a new checkpoint", subject);
  if (std::holds_alternative<op::RecordSpans>(operation)) return "trace";
  if (std::holds_alternative<op::Dump>(operation)) return "backup";
  return std::holds_alternative<op::Load>(operation) ? "restore an object from a backup" : traits.describe();
}

bool is_bound(const Partition& partition, const std::string& name) {
  const Directory::Entries& names = partition.directory().entries();
  const auto named = names.find(name);
  return named != names.end() && std::holds_alternative<RRef>(named->second.state);
}

bool is_committed(const Partition& partition, const ObjectKey& set) {
  const Directory::Entries& names = partition.directory().entries();
  const auto shard = partition.shards().find(set);
  const auto named = names.find(set.name);
  return (shard && shard->provenance.in_use) ||
         (named != names.end() && named->second.generation == set.generation &&
          std::holds_alternative<Directory::Committed>(named->second.state));
}

// The traits give the role, except that a worker may tidy up what workers make.
Role role_for(const IncomingRequest& incoming, const Partition* partition) {
  const auto* remove = std::get_if<op::Remove>(&incoming.operation);
  const auto* unname = std::get_if<op::Unname>(&incoming.operation);
  const bool tidies =
      partition != nullptr && ((remove != nullptr && !is_committed(*partition, remove->set)) ||
                               (unname != nullptr && is_bound(*partition, unname->name)));
  return tidies ? Role::kWorker : incoming.traits.role;
}

}  // namespace

bool Permissions::has_role(const ClientInfo& client, Role role) const {
  if (!keys_) return true;
  const auto grant = keys_->find(client.key);
  return grant != keys_->end() && grant->second.role >= role;
}

std::string Permissions::describe_sender(const ClientInfo& client) const {
  const auto grant = keys_ ? keys_->find(client.key) : AuthorizedKeys::const_iterator();
  const std::string key =
      keys_ && grant != keys_->end() ? fmt::format(", with the key '{}'", grant->second.name) : "";
  return fmt::format("'{}' (pid {} on {}{})", client.holder, client.pid, client.host, key);
}

void Permissions::require(const IncomingRequest& incoming, const Partition* partition) const {
  const ClientInfo& client = *incoming.client;
  const Operation& operation = incoming.operation;
  if (is_one_of<op::Relay, op::Vote>(operation)) {
    if (!is_an_owners(client.key)) throw permission_denied("this takes the owners' key");
    return;
  }
  const Role needed = role_for(incoming, partition);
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
