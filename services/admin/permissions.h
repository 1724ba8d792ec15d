// Which role may ask for what, and the log of what admins do.
#pragma once

#include <memory>

#include "protocol/incoming_request.h"
#include "services/partition/partition.h"
#include "tensorhold/owner.h"
#include "transport/auth/curve_keys.h"

namespace tensorhold {

// Confined to the loop. On an owner without keys, everyone is an admin.
class Permissions {
 public:
  Permissions(const Partition& partition, LogSink log)
      : shards_(partition.shards()), directory_(partition.directory()), log_(std::move(log)) {}

  void set_keys(std::shared_ptr<const AuthorizedKeys> keys) { keys_ = std::move(keys); }
  bool knows(const KeyId& key) const { return !keys_ || keys_->contains(key); }
  bool has_role(const ClientInfo& client, Role role) const;

  // Once for each request, before its payload is taken. Throws kPermissionDenied.
  void require(const IncomingRequest& incoming) const;

 private:
  Role role_for(const IncomingRequest& incoming) const;
  bool is_bound(const std::string& name) const;
  bool is_committed(const ObjectKey& set) const;
  std::string describe_sender(const ClientInfo& client) const;

  const ShardStore& shards_;
  const Directory& directory_;
  LogSink log_;
  std::shared_ptr<const AuthorizedKeys> keys_;
};

}  // namespace tensorhold
