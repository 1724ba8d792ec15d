// psctl's view of a cluster: it asks all owners at once, and goes on without those that fail.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/admin/inspection.h"
#include "tensorhold/client.h"

namespace tensorhold::cli {

struct ConnectionOptions {
  std::string address;  // empty: $TENSORHOLD_ADDR, then the default
  Duration timeout = std::chrono::seconds(5);
  std::string key_file;  // empty: $TENSORHOLD_KEY_FILE, or none
};

// A row of a report, and the owner that gave it.
template <class Row>
struct Reported {
  std::string owner;
  Row row;
};

class ClusterView {
 public:
  // Throws kUnavailable if no member answers.
  explicit ClusterView(ConnectionOptions connection);
  ClusterView(const ClusterView&) = delete;
  ClusterView& operator=(const ClusterView&) = delete;
  ~ClusterView();

  const Client& client() const { return client_; }
  const ConnectionOptions& connection() const { return connection_; }

  // The options for a second client, whose requests may have to wait behind a busy table.
  ClientOptions patient_client() const;

  // The reply of each owner that gives one, by the owner's name.
  template <class Query>
  std::map<std::string, typename Query::Reply> ask(const Query& query) {
    std::map<std::string, typename Query::Reply> replies;
    for (const auto& [owner, pending] : start_all(query)) {
      if (answered(owner, pending.reply)) replies.emplace(owner, pending.get());
    }
    return replies;
  }

  // The rows of all owners' replies, in the members' order.
  template <class Query>
  auto rows(const Query& query) {
    auto replies = ask(query);
    std::vector<Reported<typename Query::Reply::value_type>> found;
    for (const std::string& owner : healthy()) {
      for (auto& row : replies.at(owner)) found.push_back({owner, std::move(row)});
    }
    return found;
  }

  // These two ask without waiting. The caller passes each reply to answered().
  template <class Query>
  PendingReport<Query> start(const std::string& owner, const Query& query) const {
    return ask_for_report(client_, owner, query, timeout_);
  }
  template <class Query>
  std::map<std::string, PendingReport<Query>> start_all(const Query& query) const {
    std::map<std::string, PendingReport<Query>> pending;
    for (const std::string& owner : healthy()) pending.emplace(owner, start(owner, query));
    return pending;
  }

  // Waits for a request to `owner`. If the request fails, gives false and counts the owner as failed.
  template <class T>
  bool answered(const std::string& owner, const Future<T>& request) {
    request.wait_for(kForever);  // each request has its own deadline
    if (const Error* error = request.error()) failures_.insert({owner, *error});
    return request.error() == nullptr;
  }

  // Asks every owner whether it is there. Throws kUnavailable, ending in `consequence`, if any has failed.
  void require_all(std::string_view consequence);

  // Leaves the other members out from now on. Throws kNotFound if there is no such member.
  void narrow_to(const std::string& owner);

  // Forgets the failures, so that all owners are asked again, and gives each owner `timeout` from now on.
  void start_over(Duration timeout);

  // The members that have not failed so far. Asking the others again would cost another timeout.
  std::vector<std::string> healthy() const;

  const std::map<std::string, Error>& failures() const { return failures_; }

  // A line for each owner that failed, safe for a terminal.
  std::vector<std::string> failure_messages() const;

 private:
  ConnectionOptions connection_;
  Client client_;
  std::string only_;
  Timeout timeout_;
  std::map<std::string, Error> failures_;
};

}  // namespace tensorhold::cli
