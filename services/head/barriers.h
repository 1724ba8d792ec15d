// Holds each party of a barrier until all have come, and tells the others when one has died.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "services/partition/partition.h"

namespace tensorhold {

// Only a round's end is an entry, which answers all its calls in their sessions. Another head therefore lets
// each party through that sends its call again, or else all of them come and wait anew.
//
// A party that dies between two rounds has no request here. So each lease's last rounds are remembered, and
// whoever passed a barrier with the dead party is told at its next visit. Confined to the loop.
class Barriers {
 public:
  explicit Barriers(Partition& partition) : partition_(partition) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Barrier& barrier);
  void on_lease_end(const ClientInfo& client, bool has_died);
  bool empty() const { return open_.empty() && passed_.empty(); }

 private:
  struct Party {
    IncomingPtr incoming;
    Promise<Answer> released;
  };
  struct OpenRound {
    std::uint32_t parties = 0;
    std::vector<Party> waiting;
  };
  struct PassedRound {
    std::string name;
    std::optional<Error> loss;
  };

  void release(const std::string& name);
  void fail(const std::string& name, const Error& loss);
  void withdraw(const std::string& name, const IncomingRequest* incoming);
  void withdraw_abandoned(const std::string& name);
  std::shared_ptr<PassedRound> last_round(LeaseId lease, const std::string& name) const;
  void forget(LeaseId lease, const std::string& name);

  Partition& partition_;
  std::map<std::string, OpenRound> open_;
  std::map<LeaseId, std::deque<std::shared_ptr<PassedRound>>> passed_;  // the oldest first
};

}  // namespace tensorhold
