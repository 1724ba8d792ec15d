// Asks owners for their reports, and reads the replies as structs.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/clock.h"
#include "protocol/reports/reports.h"
#include "rref/holder/requests.h"
#include "tensorhold/client.h"

namespace tensorhold {

template <class Query>
struct PendingReport {
  // Waits for the reply, and throws its error.
  typename Query::Reply get() const { return report::from_value<typename Query::Reply>(reply.get()); }

  Future<Value> reply;
};

template <class Query>
PendingReport<Query> ask_for_report(Holder& holder, MemberIndex owner, const Query& query, Timeout timeout) {
  return {start_inspect(holder, owner, Query::kTopic, report::to_dict(query), timeout)};
}

template <class Query>
PendingReport<Query> ask_for_report(const Client& client, const std::string& owner, const Query& query,
                                    Timeout timeout = {}) {
  return {client.inspect(owner, Query::kTopic, report::to_dict(query), timeout)};
}

// Asks all partitions at once, and gives their replies in order. Throws if any fails.
template <class Query>
std::vector<typename Query::Reply> gather_reports(Holder& holder, const Query& query, Time deadline) {
  std::vector<Future<Value>> asked;
  holder.requester().run([&] {
    for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition)
      asked.push_back(start_inspect(holder, Destination::partition(partition), Query::kTopic,
                                    report::to_dict(query), until(deadline, holder.requester().now())));
    return when_all(asked);
  });
  std::vector<typename Query::Reply> replies;
  replies.reserve(asked.size());
  for (const Future<Value>& reply : asked) replies.push_back(PendingReport<Query>{reply}.get());
  return replies;
}

// As merge_objects(), from the rows of each owner that answered, by its name.
std::vector<ObjectInfo> merge_object_rows(const std::map<std::string, report::ObjectRows>& by_owner);

// Asks the owners at once for a page, and gives the replies by owner.
using AskForObjects =
    std::function<std::map<std::string, report::ObjectPage>(const report::ObjectPageQuery&)>;

// The objects whose names start with `prefix`, by name. All parts of an object are read in the same round of
// requests, so an object that is created or dropped between two rounds does not seem to have lost a part.
std::vector<ObjectInfo> collect_objects(const AskForObjects& ask, const std::string& prefix = {});

}  // namespace tensorhold
