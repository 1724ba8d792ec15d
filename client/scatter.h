// One operation that is a request to each of several partitions.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "core/internals.h"
#include "core/recycling.h"
#include "rref/holder/holder.h"

namespace tensorhold {

// For requests that have all ended: throws a failure, with each owner's outcome, and "partial" if they
// differ. A reply that did not fit its sink is a failure too. `owner_of(i)` names the owner that was sent
// request i.
void check_responses(std::span<const Future<Response>> responses,
                     const std::function<std::string(std::size_t)>& owner_of);

class Scatter {
 public:
  Scatter() = default;

  // `requests` maps partitions to Submissions, which go as one call. This waits until there is room for all
  // of them. If it throws, none is sent.
  template <class Map>
  Scatter(Holder& holder, Map requests) {
    for (const auto& [partition, request] : requests) holder.router().await_room(partition, request.deadline);
    Call call;
    for (auto& [partition, request] : requests) {
      responses_.push_back(Router::add(call, partition, std::move(request)));
      partitions_.push_back(partition);
    }
    if (!requests.empty()) call_ = std::move(call).submit(holder.requester());
  }

  void send(Holder& holder, PartitionId partition, Submission&& submission);

  // For requests that wait for each other on their owners: calls the rest off as soon as one fails, or says
  // that a pull has to start again. See Note [One order].
  void end_together(Holder& holder) const;

  // Completes when every request has ended, so that none still uses the caller's buffers.
  Future<> finished() const { return when_all(responses_); }

  // The future of `finish(*this)`, which is called then. There must be at least one request.
  template <class F>
  auto gather(F finish) &&;

  // Once finished: as check_responses().
  void check(const ClusterMap& map) const;

  // Instead, for a call that `home` has decided for all partitions, and whose outcome is therefore one.
  void check_as_one(const ClusterMap& map, PartitionId home, bool needs_all_replies) const;

  bool must_start_again() const;

  RequestId call() const { return call_; }  // of the requests that the constructor sent
  std::size_t size() const { return partitions_.size(); }
  PartitionId partition(std::size_t index) const { return partitions_[index]; }
  const Future<Response>& response(std::size_t index) const { return responses_[index]; }

 private:
  RequestId call_ = 0;
  RecycledVector<PartitionId> partitions_;
  RecycledVector<Future<Response>> responses_;
};

template <class F>
auto Scatter::gather(F finish) && {
  struct Gathering {
    Gathering(Scatter&& sent, F&& last) : scatter(std::move(sent)), finish(std::move(last)) {}

    Scatter scatter;
    F finish;
    std::atomic<std::size_t> unfinished = scatter.size();
    Promise<std::invoke_result_t<F&, const Scatter&>> promise;
  };
  const auto gathering = make_recycled<Gathering>(std::move(*this), std::move(finish));
  for (const Future<Response>& response : gathering->scatter.responses_) {
    state_of(response)->add_callback([gathering](const auto&) {
      if (--gathering->unfinished > 0) return;
      gathering->promise.set_from([&] { return gathering->finish(gathering->scatter); });
    });
  }
  return gathering->promise.future();
}

}  // namespace tensorhold
