// Only `range` and `txn` are used: with no watch and no lease, etcd's compaction cannot matter.
#include "etcd.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "etcd_endpoint.h"

namespace tensorhold::psd {
namespace {

using Json = nlohmann::json;

// A request that went to a leader which has died is never answered, so a member gets little time before the
// next is asked. A call outlasts an election, which takes etcd up to 1.5 s.
constexpr Duration kLeastPatience = std::chrono::milliseconds(300);
constexpr Duration kCallTime = std::chrono::seconds(2);
constexpr Duration kLoginPatience = std::chrono::seconds(1);  // etcd hashes the password, slowly by design
constexpr Duration kPauseBetweenRounds = std::chrono::milliseconds(50);
constexpr int kQuickRounds = 3;  // for members that fail at once

MapStore::Text value_in(const Json& range) {
  if (!range.contains("kvs")) return std::nullopt;
  std::string value;
  if (!absl::Base64Unescape(range.at("kvs").at(0).value("value", ""), &value))
    throw EtcdFailure{EtcdFailure::Kind::kInDoubt, "its reply has a value that is not in base64"};
  return value;
}

class Etcd final : public MapStore {
 public:
  Etcd(EtcdOptions options, const std::string& cluster)
      : options_(std::move(options)), key_(fmt::format("/tensorhold/{}/map", cluster)) {
    if (!options_.user.empty()) read_password(options_.password_file);
    for (const EtcdUrl& url : options_.urls) endpoints_.emplace_back(url, options_);
  }

  Text read() override {
    return call("read", "/v3/kv/range", {{"key", absl::Base64Escape(key_)}}, value_in).value;
  }

  // To send a swap again is safe, since at most one of the two finds `expected`. But if the second finds some
  // third value, nobody knows whether the first has landed before that.
  Text compare_and_swap(const Text& expected, const std::string& desired) override {
    const auto outcome = [&desired](const Json& reply) {
      return reply.value("succeeded", false) ? desired
                                             : value_in(reply.at("responses").at(0).at("response_range"));
    };
    const Answer answer = call("write", "/v3/kv/txn", swap_request(expected, desired), outcome);
    if (answer.was_resent && answer.value != desired)
      throw unavailable("cannot tell whether a change to {} was made before a later one", describe());
    return answer.value;
  }

  std::string describe() const override {
    std::vector<std::string> urls;
    urls.reserve(options_.urls.size());
    for (const EtcdUrl& url : options_.urls) urls.push_back(url.to_string());
    return fmt::format("the key {} in etcd at {}", key_, fmt::join(urls, ","));
  }

 private:
  struct Answer {
    Text value;
    bool was_resent;  // after a request that may have run
  };

  Json swap_request(const Text& expected, const std::string& desired) const {
    const std::string key = absl::Base64Escape(key_);
    Json compare = {{"key", key}, {"result", "EQUAL"}};
    compare.update(expected ? Json{{"target", "VALUE"}, {"value", absl::Base64Escape(*expected)}}
                            : Json{{"target", "CREATE"}, {"create_revision", "0"}});
    const Json put = {{"request_put", {{"key", key}, {"value", absl::Base64Escape(desired)}}}};
    const Json range = {{"request_range", {{"key", key}}}};
    return {{"compare", Json::array({compare})},
            {"success", Json::array({put})},
            {"failure", Json::array({range})}};
  }

  // Asks the members in turn, beginning with the one that answered last.
  template <class Read>
  Answer call(std::string_view verb, const std::string& path, const Json& request, Read read_reply) {
    using enum EtcdFailure::Kind;
    const Time deadline = Time::clock::now() + kCallTime;
    std::vector<std::optional<EtcdFailure>> failures(endpoints_.size());
    bool in_doubt = false;
    bool was_slow = false;
    for (int round = 0; Time::clock::now() < deadline && (was_slow || round < kQuickRounds); ++round) {
      if (round > 0) std::this_thread::sleep_for(kPauseBetweenRounds);
      for (std::size_t asked = 0; asked < endpoints_.size() && Time::clock::now() < deadline; ++asked) {
        const Time start = Time::clock::now();
        try {
          Text value = read_reply(post_as_user(endpoints_[current_], path, request));
          patience_ = std::clamp<Duration>(3 * (Time::clock::now() - start), kLeastPatience, kCallTime);
          return {std::move(value), in_doubt};
        } catch (const EtcdFailure& failure) {
          failures[current_] = failure;
        } catch (const Json::exception&) {
          failures[current_] = {kInDoubt, "its reply is not one of etcd's"};
        }
        in_doubt |= failures[current_]->kind == kInDoubt;
        was_slow |= Time::clock::now() - start > patience_ / 2;
        current_ = (current_ + 1) % endpoints_.size();
      }
      const auto refuses = [](const auto& failure) { return failure && failure->kind == kRefused; };
      if (std::ranges::all_of(failures, refuses))
        throw Error(Code::kPermissionDenied, report(verb, failures));
    }
    // This etcd may be merely slow. And one that was restored ignores a token from its future.
    if (was_slow) patience_ = std::min(2 * patience_, kCallTime);
    token_.clear();
    throw Error(Code::kUnavailable, report(verb, failures));
  }

  std::string report(std::string_view verb, const std::vector<std::optional<EtcdFailure>>& failures) const {
    std::vector<std::string> causes;
    for (std::size_t i = 0; i < failures.size(); ++i) {
      if (failures[i])
        causes.push_back(fmt::format("at {}: {}", options_.urls[i].to_string(), failures[i]->why));
    }
    return fmt::format("cannot {} {} in etcd {}", verb, key_, fmt::join(causes, "; "));
  }

  // A token ends after some idle minutes, at etcd's restart, or when etcd's users change.
  Json post_as_user(EtcdEndpoint& endpoint, const std::string& path, const Json& request) {
    if (!token_.empty()) {
      try {
        return endpoint.post(path, request, token_, patience_);
      } catch (const EtcdFailure& failure) {
        if (failure.kind != EtcdFailure::Kind::kRefused) throw;
        token_.clear();
      }
    }
    if (!options_.user.empty()) token_ = log_in(endpoint);
    try {
      return endpoint.post(path, request, token_, patience_);
    } catch (EtcdFailure& failure) {
      if (failure.why.find("user name is empty") != std::string::npos) {
        failure.why = "it wants a user; give --etcd-user and --etcd-password-file";
      } else if (failure.why.find("permission denied") != std::string::npos) {
        failure.why = fmt::format("the user '{}' may not read and write that key", printable(options_.user));
      }
      throw;
    }
  }

  // Gives no token while etcd's users are switched off, so that they can be switched on under a running psd.
  std::string log_in(EtcdEndpoint& endpoint) const {
    using enum EtcdFailure::Kind;
    std::string password;
    try {
      password = read_password(options_.password_file);
      const Json request = {{"name", options_.user}, {"password", password}};
      return endpoint.post("/v3/auth/authenticate", request, "", std::max(patience_, kLoginPatience))
          .at("token");
    } catch (const Error& error) {
      throw EtcdFailure{kUnreached, error.what()};
    } catch (EtcdFailure& failure) {
      if (failure.why.find("authentication is not enabled") != std::string::npos) return "";
      if (failure.why.find("authentication failed") != std::string::npos) {
        const bool padded = absl::StripAsciiWhitespace(password) != password;
        failure.why = fmt::format("it knows no user '{}' with the password in '{}'{}",
                                  printable(options_.user), printable(options_.password_file),
                                  padded ? ", which begins or ends with a space" : "");
      }
      if (failure.kind == kInDoubt) failure.kind = kUnreached;  // the request itself was not sent
      throw;
    }
  }

  const EtcdOptions options_;
  const std::string key_;
  std::deque<EtcdEndpoint> endpoints_;
  std::size_t current_ = 0;
  std::string token_;
  Duration patience_ = kLeastPatience;
};

}  // namespace

std::shared_ptr<MapStore> open_etcd(EtcdOptions options, const std::string& cluster) {
  return std::make_shared<Etcd>(std::move(options), cluster);
}

}  // namespace tensorhold::psd
