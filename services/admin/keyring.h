// An owner's own key, and the keys that it lets in, as their files say.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "tensorhold/owner.h"
#include "transport/auth/curve_keys.h"

namespace tensorhold {

// Thread-safe.
class Keyring {
 public:
  // Throws kInvalidArgument.
  Keyring(std::string key_file, std::string authorized_keys, LogSink log);

  const Credentials& own() const { return own_; }

  // With the owners' own key, as an admin.
  std::shared_ptr<const AuthorizedKeys> authorized() const;

  // Throws kInvalidArgument, changing nothing.
  void reload();

  // For ZmqListener::Keys.
  bool admits(const KeyId& key, const std::string& host);
  std::uint64_t refusals() const { return refusals_; }

 private:
  const std::string key_file_;
  const std::string authorized_keys_;
  const LogSink log_;
  const Credentials own_;
  std::atomic<std::uint64_t> refusals_ = 0;
  mutable std::mutex mutex_;  // guards the rest
  std::shared_ptr<const AuthorizedKeys> authorized_;
  Time quiet_until_;
};

}  // namespace tensorhold
