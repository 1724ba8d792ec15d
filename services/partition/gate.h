// Keeps some requests back before they reach a partition's services, and with each the later ones of its
// lease.
#pragma once

#include <deque>
#include <functional>
#include <set>

#include "protocol/incoming_request.h"

namespace tensorhold {

// Confined to the loop.
class Gate {
 public:
  using Serve = std::function<Future<Answer>()>;
  using Bar = std::function<bool(const IncomingRequest&)>;

  bool stops(const IncomingRequest& request) const {
    if (!bar_ && waiting_.empty()) return false;
    return must_wait(request, waiting_by_lease_.contains(request.client->lease));
  }

  // For a request that stops(): calls `serve` when it may pass.
  Future<Answer> keep_back(IncomingPtr request, Serve serve);

  // Stops the requests that `bar` picks, or none if it is null. Call review() when it would pick fewer.
  void set_bar(Bar bar);
  void review();

  bool is_barred() const { return bar_ != nullptr; }
  Future<> unbarred() const { return unbarred_ ? unbarred_->future() : ready_future(); }

  bool idle() const { return waiting_.empty(); }

 private:
  struct Waiting {
    IncomingPtr request;
    Serve serve;
    Promise<Answer> answer;
  };

  bool must_wait(const IncomingRequest& request, bool is_behind_another) const;

  Bar bar_;
  std::optional<Promise<>> unbarred_;
  std::deque<Waiting> waiting_;
  std::set<LeaseId> waiting_by_lease_;
  bool is_reviewing_ = false;
  bool is_review_due_ = false;
};

}  // namespace tensorhold
