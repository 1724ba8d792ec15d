// A connection to the JSON gateway of one member of an etcd cluster.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "etcd_options.h"

namespace httplib {
class ClientImpl;
enum class Error;
}  // namespace httplib

namespace tensorhold::psd {

// Why a member did not do what it was asked.
struct EtcdFailure {
  enum class Kind : std::uint8_t {
    kUnreached,  // the request was not sent
    kInDoubt,    // the request may have run, or may yet
    kRefused,    // the request did not run, and would not if it were sent again
  };

  Kind kind;
  std::string why;
};

// For one thread at a time. It keeps its connection between requests.
class EtcdEndpoint {
 public:
  // Sends nothing. Throws kInvalidArgument if a file of `options`, which must outlive this, is unusable.
  EtcdEndpoint(EtcdUrl url, const EtcdOptions& options);
  EtcdEndpoint(const EtcdEndpoint&) = delete;
  EtcdEndpoint& operator=(const EtcdEndpoint&) = delete;
  ~EtcdEndpoint();

  // Gives etcd's reply, or throws EtcdFailure. Each step, from looking up the host to reading the reply, gets
  // `patience`. The `token` is empty for a request of no user.
  nlohmann::json post(const std::string& path, const nlohmann::json& request, const std::string& token,
                      Duration patience);

 private:
  std::unique_ptr<httplib::ClientImpl> make_client();
  std::string next_number(Duration patience);
  EtcdFailure explain(httplib::Error error, bool was_silent) const;

  EtcdUrl url_;
  const EtcdOptions& options_;
  std::unique_ptr<httplib::ClientImpl> client_;  // null after a failure
  int verdict_ = 0;  // OpenSSL's, on the certificate that this connection has shown
  std::optional<Future<std::vector<std::string>>> look_up_;
  std::size_t numbers_tried_ = 0;
};

}  // namespace tensorhold::psd
