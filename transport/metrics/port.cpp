#include "transport/metrics/port.h"

#include <civetweb.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <system_error>

#include "core/fail.h"
#include "core/process.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// A probe must get through while one scrape waits for the owner and another is being read slowly.
constexpr const char* kThreads = "3";

// How long a silent peer can keep a thread, and with it the server's stop, waiting.
constexpr const char* kSilenceMilliseconds = "2000";

struct HttpReply {
  int status = 200;
  std::string body;
  std::string_view type = "text/plain; charset=utf-8";
};

HttpReply answer(const MetricsPort::Source& source, std::string_view method, std::string_view path) {
  if (method != "GET" && method != "HEAD") return {405, "only GET and HEAD are served\n"};
  try {
    if (path == "/metrics") {
      return {200, source.page(), "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (path == "/healthz") return {200, "ok\n"};
    if (path == "/readyz") return source.ready() ? HttpReply{200, "ready\n"} : HttpReply{503, "not ready\n"};
  } catch (...) {
    return {503, printable(Error::current().what()) + "\n"};
  }
  return {404, "this port serves /metrics, /healthz and /readyz\n"};
}

// Takes every request, so that none reaches civetweb's own handlers for files and scripts.
int on_request(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const std::string_view method = request.request_method;
  const HttpReply reply = answer(*static_cast<const MetricsPort::Source*>(request.user_data), method,
                                 request.local_uri != nullptr ? request.local_uri : "");
  const std::string message = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: "
      "close\r\n\r\n{}",
      reply.status, mg_get_response_code_text(connection, reply.status), reply.type, reply.body.size(),
      method == "HEAD" ? std::string_view() : reply.body);
  mg_write(connection, message.data(), message.size());
  return reply.status;
}

// Opens a connection to a numeric address, and closes it at once.
void knock(const Address& address) {
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &numeric, &found) != 0) return;
  if (const int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); fd >= 0) {
    [[maybe_unused]] const int begun = connect(fd, found->ai_addr, found->ai_addrlen);
    close(fd);
  }
  freeaddrinfo(found);
}

}  // namespace

struct MetricsPort::Running {
  Address address;
  Source source;
  mg_context* server = nullptr;
  ProcessStamp stamp;
};

MetricsPort::MetricsPort(const Address& listen, Source source)
    : running_(std::make_unique<Running>(Running{listen, std::move(source)})) {
  [[maybe_unused]] static const unsigned initialized = mg_init_library(0);
  const std::string port = listen.to_string();
  if (listen.is_ipv6() && mg_check_feature(MG_FEATURES_IPV6) == 0) {
    throw unavailable("cannot serve metrics on {}: civetweb was built without IPv6; give an IPv4 address",
                      port);
  }

  mg_callbacks callbacks{};
  callbacks.begin_request = on_request;
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
  std::array<const char*, 7> options = {"listening_ports",    port.c_str(),         "num_threads", kThreads,
                                        "request_timeout_ms", kSilenceMilliseconds, nullptr};
  running_->server = mg_start(&callbacks, &running_->source, options.data());
  if (running_->server == nullptr) {
    const std::string why = std::generic_category().message(errno);
    throw unavailable("cannot serve metrics on {}: {}; choose another address (psd: --metrics-listen)", port,
                      why);
  }
  mg_server_port bound{};
  mg_get_server_ports(running_->server, 1, &bound);
  running_->address.port = static_cast<std::uint16_t>(bound.port);
}

MetricsPort::~MetricsPort() {
  if (running_->stamp.inherited()) {
    [[maybe_unused]] const Running* const abandoned = running_.release();
    return;
  }
  // civetweb's listener looks at its stop flag only every two seconds, unless a connection wakes it.
  const auto stopped = std::async(std::launch::async, mg_stop, running_->server);
  while (stopped.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    knock(running_->address);
  }
}

std::string MetricsPort::url() const {
  return fmt::format("http://{}/metrics", running_->address.to_string());
}

}  // namespace tensorhold
