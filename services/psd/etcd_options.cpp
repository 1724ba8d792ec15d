#include "etcd_options.h"

#include <absl/strings/match.h>

#include "core/fail.h"
#include "core/io/text_file.h"
#include "core/text.h"

namespace tensorhold::psd {

EtcdUrl EtcdUrl::parse(std::string_view text) {
  if (text.find('@') != std::string_view::npos)
    throw invalid_argument("a URL takes no user or password; give --etcd-user and --etcd-password-file");
  const std::string whole(text);
  const bool tls = absl::StartsWithIgnoreCase(whole, "https://");
  if (!tls && !absl::StartsWithIgnoreCase(whole, "http://")) {
    throw invalid_argument("'{}' must start with http:// or https://, as in http://127.0.0.1:2379",
                           printable(text));
  }
  std::string place = whole.substr(whole.find("://") + 3);
  if (place.ends_with('/')) place.pop_back();
  if (place.find('/') != std::string::npos)
    throw invalid_argument("'{}' has a path; give only etcd's host and port", printable(text));
  if (place.ends_with(']') || place.find(':') == std::string::npos) place += ":2379";
  EtcdUrl url{tls, Address::parse(place)};
  if (url.address.port == 0) throw invalid_argument("'{}' has the port 0", printable(text));
  return url;
}

bool EtcdUrl::is_loopback() const {
  return address.host == "localhost" || (address.is_number() && address.is_loopback());
}

std::string EtcdUrl::to_string() const { return (tls ? "https://" : "http://") + address.to_string(); }

std::string read_password(const std::string& path) {
  std::vector<std::string> lines = read_lines(path, "password file");
  std::erase_if(lines, [](const std::string& line) { return line.find_first_not_of(" \t") == line.npos; });
  if (lines.size() != 1) {
    throw invalid_argument("the password file '{}' has {} lines of text; it must hold the password alone",
                           printable(path), lines.size());
  }
  if (!is_utf8(lines.front()))
    throw invalid_argument("the password file '{}' is not in UTF-8", printable(path));
  return lines.front();
}

}  // namespace tensorhold::psd
