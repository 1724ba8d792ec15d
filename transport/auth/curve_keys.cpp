#include "transport/auth/curve_keys.h"

#include <zmq.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <sstream>

#include "core/fail.h"
#include "core/io/text_file.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::array<std::string_view, 3> kRoleNames = {"reader", "worker", "admin"};

using Z85 = std::array<char, 41>;  // what ZeroMQ's own functions take

std::string from_z85(const Z85& text) {
  std::string bytes(kKeyBytes, '\0');
  zmq_z85_decode(reinterpret_cast<std::uint8_t*>(bytes.data()), text.data());
  return bytes;
}

void require_curve(int status) {
  if (status != 0) throw unavailable("this ZeroMQ was built without CURVE, so keys cannot be used");
}

std::string public_half(const std::string& secret) {
  Z85 given{};
  Z85 derived{};
  zmq_z85_encode(given.data(), reinterpret_cast<const std::uint8_t*>(secret.data()), kKeyBytes);
  require_curve(zmq_curve_public(derived.data(), given.data()));
  return from_z85(derived);
}

std::optional<std::string> from_hex(const std::string& digits) {
  if (digits.size() != 2 * kKeyBytes) return std::nullopt;
  std::string bytes;
  for (const char* pair = digits.data(); bytes.size() < kKeyBytes; pair += 2) {
    std::uint8_t byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return std::nullopt;
    bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

// Both files have a word, a key and maybe a name on each line.
struct Entry {
  std::string place;  // file:line
  std::string word;
  std::optional<std::string> key;
  std::string name;
};

std::vector<Entry> read_entries(const std::string& path, std::string_view what) {
  std::vector<Entry> entries;
  std::size_t number = 0;
  for (const std::string& line : read_lines(path, what)) {
    Entry entry{fmt::format("{}:{}", printable(path), ++number)};
    std::istringstream words(line.substr(0, line.find('#')));
    std::string digits;
    if (!(words >> entry.word)) continue;
    words >> digits;
    for (std::string more; words >> more;) entry.name += (entry.name.empty() ? "" : " ") + more;
    std::ranges::transform(entry.word, entry.word.begin(), [](unsigned char c) { return std::tolower(c); });
    entry.key = from_hex(digits);
    entries.push_back(std::move(entry));
  }
  return entries;
}

bool is_role(std::string_view word) { return std::ranges::count(kRoleNames, word) > 0; }

const std::string& key_of(const Entry& entry) {
  if (!entry.key) throw invalid_argument("{}: '{}' needs a key of 64 hex digits", entry.place, entry.word);
  return *entry.key;
}

}  // namespace

std::string_view name_of(Role role) { return kRoleNames.at(static_cast<std::size_t>(role)); }

Role parse_role(std::string_view name) {
  if (!is_role(name)) throw invalid_argument("'{}' is not reader, worker or admin", printable(name));
  return static_cast<Role>(std::ranges::find(kRoleNames, name) - kRoleNames.begin());
}

KeyId id_of_key(std::string_view bytes) {
  KeyId digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<std::uint8_t>(byte));
  return digits;
}

Credentials Credentials::generate(const std::string& cluster) {
  Z85 own{};
  Z85 secret{};
  require_curve(zmq_curve_keypair(own.data(), secret.data()));
  return {from_z85(secret), from_z85(own), cluster.empty() ? from_z85(own) : cluster};
}

Credentials Credentials::read(const std::string& path) {
  Credentials found;
  for (const Entry& entry : read_entries(path, "key file")) {
    if (is_role(entry.word)) {
      throw invalid_argument("{}: this is a list of authorized keys; give one of the .key files",
                             entry.place);
    }
    if (entry.word != "secret" && entry.word != "cluster") {
      throw invalid_argument("{}: this is not a key file from `psctl keygen`", entry.place);
    }
    std::string& field = entry.word == "secret" ? found.secret : found.cluster;
    if (!field.empty()) throw invalid_argument("{}: there is a '{}' already", entry.place, entry.word);
    field = key_of(entry);
  }
  if (found.secret.empty() || found.cluster.empty()) {
    throw invalid_argument("{}: the key file has no '{}' line; copy it whole", printable(path),
                           found.secret.empty() ? "secret" : "cluster");
  }
  found.own = public_half(found.secret);
  return found;
}

std::string Credentials::file_text() const {
  return fmt::format(
      "# A Tensorhold key. Keep this file private. Its public key is\n# {}\nsecret {}\ncluster {}\n", id(),
      id_of_key(secret), id_of_key(cluster));
}

AuthorizedKeys read_authorized_keys(const std::string& path) {
  AuthorizedKeys keys;
  for (const Entry& entry : read_entries(path, "list of authorized keys")) {
    if (entry.word == "secret") {
      throw invalid_argument("{}: this is a key file, not the list of authorized keys", entry.place);
    }
    if (!is_role(entry.word)) {
      throw invalid_argument("{}: a line is reader, worker or admin, then a public key and a name",
                             entry.place);
    }
    const KeyId key = id_of_key(key_of(entry));
    const Grant grant{parse_role(entry.word), entry.name.empty() ? key.substr(0, 8) : entry.name};
    if (const auto [earlier, is_new] = keys.emplace(key, grant); earlier->second.role != grant.role) {
      throw invalid_argument("{}: an earlier line makes this key a {}", entry.place,
                             name_of(earlier->second.role));
    }
  }
  return keys;
}

std::string authorized_line(const KeyId& key, const Grant& grant) {
  return fmt::format("{} {} {}\n", name_of(grant.role), key, grant.name);
}

}  // namespace tensorhold
