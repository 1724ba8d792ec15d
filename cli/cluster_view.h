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

// The reply of one partition, and the owner that serves it.
template <class Reply>
struct PartitionReply {
  PartitionId partition;
  std::string owner;
  Reply reply;
};

// A replicated cluster does without the owners that its map calls down. They are not asked, and are no
// failure.
class ClusterView {
 public:
  // Throws kUnavailable if no member answers.
  explicit ClusterView(ConnectionOptions connection);
  ClusterView(const ClusterView&) = delete;
  ClusterView& operator=(const ClusterView&) = delete;
  ~ClusterView();

  const Client& client() const { return client_; }
  const ConnectionOptions& connection() const { return connection_; }

  bool is_replicated() const { return map_.version != 0; }

  // As of the connection or the last start_over(), so that they stay the same during a command.
  const std::vector<Member>& members() const { return members_; }
  const report::Partitions& map() const { return map_; }       // empty for a static cluster
  std::string state_of_owner(const std::string& owner) const;  // "up", "down" or "draining", by the map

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

  // The reply of each partition that gives one, in order. Unlike ask(), it misses no partition and gets none
  // twice while heads move.
  template <class Query>
  auto ask_partitions(const Query& query) {
    std::vector<PartitionReply<typename Query::Reply>> replies;
    for (auto& [partition, owner, reply] : inspect_partitions(Query::kTopic, report::to_dict(query)))
      replies.push_back({partition, std::move(owner), PendingReport<Query>{reply}.get()});
    return replies;
  }

  // These two ask without waiting. The caller passes each reply to answered().
  template <class Query>
  PendingReport<Query> start(const std::string& owner, const Query& query) const {
    return {inspect(owner, Query::kTopic, report::to_dict(query))};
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

  // The partitions that have an owner which serves them and has not failed so far, and whether those are all.
  std::vector<PartitionId> served_partitions() const;
  bool sees_all() const;

  // Asks the owners whether they are there, and gives sees_all().
  bool reaches_all();

  // Throws kUnavailable, ending in `consequence`, unless reaches_all().
  void require_all(std::string_view consequence);

  // Leaves the other members out from now on. Throws kNotFound if there is no such member.
  void narrow_to(const std::string& owner);

  // Forgets the failures, looks again who the members are, and gives each owner `timeout` from now on.
  void start_over(Duration timeout);

  // The members that have not failed so far. Asking the others again would cost another timeout.
  std::vector<std::string> healthy() const;

  const std::map<std::string, Error>& failures() const { return failures_; }

  // A line for each owner that failed, and one for the partitions that are down, safe for a terminal.
  std::vector<std::string> failure_messages() const;

 private:
  void survey();
  std::optional<std::string> head_of(PartitionId partition) const;
  Future<Value> inspect(const std::string& owner, const char* topic, const Dict& arguments) const;
  std::vector<PartitionReply<Future<Value>>> inspect_partitions(const char* topic, const Dict& arguments);

  ConnectionOptions connection_;
  Client client_;
  std::vector<Member> members_;
  report::Partitions map_{};
  std::string only_;
  Timeout timeout_;
  std::map<std::string, Error> failures_;
};

bool lists_owner(const report::Partitions& map, const std::string& name);
Error no_such_member(const std::string& name, const std::vector<std::string>& members);

// Such as "partition 3 is down" or "partitions 0, 4 are moving". Empty if no partition is in that state.
std::string partitions_that_are(std::string_view state, const report::Partitions& map);

}  // namespace tensorhold::cli
