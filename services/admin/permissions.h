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
  Permissions(KeyId owners_key, LogSink log) : owners_key_(std::move(owners_key)), log_(std::move(log)) {}

  void set_keys(std::shared_ptr<const AuthorizedKeys> keys) { keys_ = std::move(keys); }
  bool knows(const KeyId& key) const { return !keys_ || keys_->contains(key); }
  bool is_an_owners(const KeyId& key) const { return key == owners_key_; }
  bool has_role(const ClientInfo& client, Role role) const;

  // Once for each request, before its payload is taken. `partition` is its lease's, or null. Throws
  // kPermissionDenied.
  void require(const IncomingRequest& incoming, const Partition* partition) const;

 private:
  std::string describe_sender(const ClientInfo& client) const;

  KeyId owners_key_;
  LogSink log_;
  std::shared_ptr<const AuthorizedKeys> keys_;
};

}  // namespace tensorhold
