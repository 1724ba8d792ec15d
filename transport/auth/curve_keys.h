// CURVE keys, and the two files that hold them. docs/security.md has their formats.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace tensorhold {

// Each may do all that those before it may.
enum class Role : std::uint8_t { kReader, kWorker, kAdmin };

std::string_view name_of(Role role);
Role parse_role(std::string_view name);  // throws kInvalidArgument

// Keys are 32 bytes. A public one is written, and known to owners, as its 64 hex digits.
using KeyId = std::string;
KeyId id_of_key(std::string_view bytes);

// What a process proves itself with, and whom it trusts. All the owners of a cluster share one key.
struct Credentials {
  // For the cluster whose public key is given, or else for the owners of a new one.
  static Credentials generate(const std::string& cluster = {});

  // Throws kInvalidArgument, which never quotes the file.
  static Credentials read(const std::string& path);
  std::string file_text() const;

  KeyId id() const { return id_of_key(own); }
  bool is_the_clusters() const { return own == cluster; }

  std::string secret;
  std::string own;      // the public half of `secret`
  std::string cluster;  // the owners' public key
};

struct Grant {
  Role role = Role::kReader;
  std::string name;  // for logs
};

using AuthorizedKeys = std::map<KeyId, Grant>;

// Throws kInvalidArgument, which names the line.
AuthorizedKeys read_authorized_keys(const std::string& path);
std::string authorized_line(const KeyId& key, const Grant& grant);

}  // namespace tensorhold
