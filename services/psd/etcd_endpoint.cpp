#include "etcd_endpoint.h"

#include <httplib.h>
#include <openssl/err.h>

#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::psd {
namespace {

// These two span the releases of httplib, from Debian 12's 0.11 on.
template <class Client>
SSL_CTX* context_of(const Client& client) {
  if constexpr (requires { client.tls_context(); }) {
    return static_cast<SSL_CTX*>(client.tls_context());
  } else {
    return client.ssl_context();
  }
}

template <class Failed>
bool is_of_certificate(Failed error) {
  if constexpr (requires { Failed::SSLServerHostnameVerification; }) {
    if (error == Failed::SSLServerHostnameVerification) return true;
  }
  return error == Failed::SSLServerVerification;
}

// What OpenSSL does by itself, but it keeps the verdict.
int verify_chain(X509_STORE_CTX* chain, void* verdict) {
  const int is_trusted = X509_verify_cert(chain);
  *static_cast<int*>(verdict) = X509_STORE_CTX_get_error(chain);
  return is_trusted;
}

// The first cause in this thread's queue of OpenSSL errors, which it empties. Empty if there is none.
std::string take_tls_error() {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = code == 0 ? nullptr : ERR_reason_error_string(code);
  return reason == nullptr ? "" : reason;
}

// httplib would load these too, but would not say what is wrong with them.
void load_tls_files(SSL_CTX* context, const EtcdOptions& options) {
  const auto require = [](int loaded, std::string_view what, const std::string& path) {
    if (loaded != 1)
      throw invalid_argument("cannot use '{}' as {}: {}", printable(path), what, take_tls_error());
  };
  ERR_clear_error();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });  // never a prompt
  if (!options.ca_file.empty()) {
    require(SSL_CTX_load_verify_locations(context, options.ca_file.c_str(), nullptr),
            "--etcd-ca, a certificate in PEM", options.ca_file);
  }
  if (options.cert_file.empty()) return;
  require(SSL_CTX_use_certificate_chain_file(context, options.cert_file.c_str()),
          "--etcd-cert, a certificate in PEM", options.cert_file);
  constexpr std::string_view kKey = "--etcd-key, the unencrypted key of --etcd-cert in PEM";
  require(SSL_CTX_use_PrivateKey_file(context, options.key_file.c_str(), SSL_FILETYPE_PEM), kKey,
          options.key_file);
  require(SSL_CTX_check_private_key(context), kKey, options.key_file);
}

nlohmann::json reply_in(const httplib::Response& response) {
  using enum EtcdFailure::Kind;
  nlohmann::json body = nlohmann::json::parse(response.body, nullptr, /*allow_exceptions=*/false);
  if (response.status == 200 && body.contains("header")) return body;

  const bool may_pass = response.status >= 500 || response.status == 408 || response.status == 429;
  if (body.contains("code") && body.contains("message") && body["message"].is_string()) {
    const std::string message = printable(body["message"].get<std::string>());
    throw EtcdFailure{may_pass && response.status != 501 ? kInDoubt : kRefused, "it says '" + message + "'"};
  }
  if (response.body.find("CommonName") != std::string::npos) {
    throw EtcdFailure{kRefused,
                      "an etcd with users refuses a certificate that has a common name (CN); make "
                      "--etcd-cert without one"};
  }
  // A proxy before etcd answers like this while etcd is away.
  if (response.status >= 502 && response.status <= 504)
    throw EtcdFailure{kInDoubt, fmt::format("it answers with the HTTP status {}", response.status)};
  throw EtcdFailure{kRefused, fmt::format("it is not the client port of an etcd 3.4 or later with its JSON "
                                          "gateway on (HTTP status {})",
                                          response.status)};
}

}  // namespace

EtcdEndpoint::EtcdEndpoint(EtcdUrl url, const EtcdOptions& options)
    : url_(std::move(url)), options_(options) {
  make_client();
}

EtcdEndpoint::~EtcdEndpoint() = default;

nlohmann::json EtcdEndpoint::post(const std::string& path, const nlohmann::json& request,
                                  const std::string& token, Duration patience) {
  if (!client_) {
    const std::string number = next_number(patience);
    try {
      client_ = make_client();
    } catch (const Error& error) {
      throw EtcdFailure{EtcdFailure::Kind::kUnreached, error.what()};  // a file may be half renewed
    }
    client_->set_hostname_addr_map({{url_.address.host, number}});
  }
  client_->set_connection_timeout(patience);
  client_->set_write_timeout(patience);
  client_->set_read_timeout(patience);
  httplib::Request sent{.method = "POST", .path = path, .body = request.dump()};
  sent.set_header("Content-Type", "application/json");
  if (!token.empty()) sent.set_header("Authorization", token);

  ERR_clear_error();
  const Time start = Time::clock::now();
  httplib::Response response;
  httplib::Error error = httplib::Error::Success;
  if (client_->send(sent, response, error)) return reply_in(response);

  const bool was_silent = Time::clock::now() - start > patience * 9 / 10;  // httplib rounds its timeouts down
  const EtcdFailure failure = explain(error, was_silent);
  client_.reset();
  // etcd's refusals end in an HTTP trailer, at which httplib 0.11 gives up, with all of the body read.
  if (response.status >= 400 && nlohmann::json::accept(response.body)) return reply_in(response);
  throw failure;
}

std::unique_ptr<httplib::ClientImpl> EtcdEndpoint::make_client() {
  const auto& [host, port] = url_.address;
  std::unique_ptr<httplib::ClientImpl> client;
  if (url_.tls) {
    auto secure = std::make_unique<httplib::SSLClient>(host, port);
    if (!secure->is_valid()) throw invalid_argument("cannot set up TLS: {}", take_tls_error());
    load_tls_files(context_of(*secure), options_);
    verdict_ = X509_V_OK;
    SSL_CTX_set_cert_verify_callback(context_of(*secure), verify_chain, &verdict_);
    // Without this, httplib trusts the system's authorities as well.
    if (!options_.ca_file.empty()) secure->set_ca_cert_path(options_.ca_file);
    client = std::move(secure);
  } else {
    client = std::make_unique<httplib::ClientImpl>(host, port);
  }
  client->set_keep_alive(true);
  client->set_tcp_nodelay(true);  // or a request's body waits 40 ms behind its headers
  return client;
}

// httplib's own look-up would wait for a silent name server. A name with several numbers takes them in turn.
std::string EtcdEndpoint::next_number(Duration patience) {
  using enum EtcdFailure::Kind;
  if (url_.address.is_number()) return url_.address.host;
  if (!look_up_) look_up_ = look_up(url_.address.host);
  if (!look_up_->wait_for(patience)) throw EtcdFailure{kUnreached, "the name server does not answer"};
  const Future<std::vector<std::string>> found = *std::exchange(look_up_, std::nullopt);
  if (const Error* error = found.error()) throw EtcdFailure{kUnreached, error->what()};
  return found.get().at(numbers_tried_++ % found.get().size());
}

EtcdFailure EtcdEndpoint::explain(httplib::Error error, bool was_silent) const {
  using enum EtcdFailure::Kind;
  using Failed = httplib::Error;
  const std::string tls_error = take_tls_error();
  if (error == Failed::Connection || error == Failed::ConnectionTimeout)
    return {kUnreached, was_silent ? "the host does not answer" : "nothing accepts connections there"};
  if (verdict_ != X509_V_OK) {
    return {kRefused, fmt::format("its certificate is not trusted ({}); check --etcd-ca",
                                  X509_verify_cert_error_string(verdict_))};
  }
  if (is_of_certificate(error))
    return {kRefused, fmt::format("its certificate is not for the host '{}'", url_.address.host)};
  // In TLS 1.3 a server judges the client's certificate only after the client has finished its handshake.
  if (tls_error.find("alert") != std::string::npos &&
      (tls_error.find("certificate") != std::string::npos || tls_error.ends_with("unknown ca"))) {
    return {kRefused, options_.cert_file.empty()
                          ? fmt::format("it wants a client certificate ({}); give --etcd-cert and --etcd-key",
                                        tls_error)
                          : fmt::format("it refuses the certificate in --etcd-cert ({})", tls_error)};
  }
  if (error == Failed::SSLConnection || error == Failed::SSLLoadingCerts) {
    if (was_silent) return {kUnreached, "it does not answer the TLS handshake"};
    return {kUnreached, fmt::format("the TLS handshake failed ({}); if this etcd has no TLS, write http://",
                                    tls_error.empty() ? "it hung up" : tls_error)};
  }
  if (was_silent) return {kInDoubt, "it does not answer in time, as when etcd has no leader"};
  return {kInDoubt, url_.tls ? "it hung up without an answer, as when it refuses a client's certificate"
                             : "it hung up without an HTTP answer, so it is no etcd, or wants https://"};
}

}  // namespace tensorhold::psd
