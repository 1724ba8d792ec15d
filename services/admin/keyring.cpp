#include "services/admin/keyring.h"

#include <filesystem>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

Credentials read_own(const std::string& path) {
  Credentials own = Credentials::read(path);
  if (!own.is_the_clusters()) {
    throw invalid_argument("'{}' is a client's key; an owner takes the owner.key from `psctl keygen`",
                           printable(path));
  }
  return own;
}

}  // namespace

Keyring::Keyring(std::string key_file, std::string authorized_keys, LogSink log)
    : key_file_(std::move(key_file)),
      authorized_keys_(std::move(authorized_keys)),
      log_(std::move(log)),
      own_(read_own(key_file_)) {
  reload();
  using std::filesystem::perms;
  std::error_code failure;
  if ((std::filesystem::status(key_file_, failure).permissions() & perms::others_read) != perms::none) {
    log_(LogLevel::kWarning,
         fmt::format("every user of this machine can read '{}'; chmod 600 it", key_file_));
  }
}

std::shared_ptr<const AuthorizedKeys> Keyring::authorized() const {
  const std::lock_guard lock(mutex_);
  return authorized_;
}

void Keyring::reload() {
  AuthorizedKeys keys = read_authorized_keys(authorized_keys_);
  if (read_own(key_file_).own != own_.own) {
    throw invalid_argument("'{}' has another key now, and that takes a restart", printable(key_file_));
  }
  log_(LogLevel::kInfo, fmt::format("{} keys are authorized, by '{}'", keys.size(), authorized_keys_));
  keys[own_.id()] = {Role::kAdmin, "owner"};
  const std::lock_guard lock(mutex_);
  authorized_ = std::make_shared<const AuthorizedKeys>(std::move(keys));
}

bool Keyring::admits(const KeyId& key, const std::string& host) {
  const std::lock_guard lock(mutex_);
  if (authorized_->contains(key)) return true;
  ++refusals_;
  // Or a stranger could push everything else out of the log.
  if (const Time now = Time::clock::now(); now >= quiet_until_) {
    quiet_until_ = now + std::chrono::seconds(1);
    log_(LogLevel::kWarning, fmt::format("turned {} away: its public key {} is not authorized", host, key));
  }
  return false;
}

}  // namespace tensorhold
