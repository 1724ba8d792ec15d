// Where an etcd is, and how psd proves itself to it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transport/link/address.h"

namespace tensorhold::psd {

struct EtcdUrl {
  // Accepts "http://host:port" and "https://host:port"; the port defaults to 2379. Throws kInvalidArgument.
  static EtcdUrl parse(std::string_view text);

  bool is_loopback() const;
  std::string to_string() const;

  bool tls = false;
  Address address;
};

// The files are read again whenever they are needed, so they can be renewed under a running psd.
struct EtcdOptions {
  std::vector<EtcdUrl> urls;  // members of one etcd cluster
  std::string ca_file;        // default: the system's authorities
  std::string cert_file;      // with key_file
  std::string key_file;
  std::string user;  // with password_file
  std::string password_file;
};

// The file's only line. Throws kInvalidArgument, and quotes nothing from the file.
std::string read_password(const std::string& path);

}  // namespace tensorhold::psd
