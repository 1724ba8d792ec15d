// One pull, push or assign: its arguments checked whole, then cut into one request for each partition.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "client/sets/set_state.h"

namespace tensorhold {

class Transfer {
 public:
  explicit Transfer(std::shared_ptr<ParameterSet::State> set);

  // These throw kInvalidArgument. Nothing is sent before start().
  void push(const Tensors& gradients, const PushOptions& options);
  void assign(const Tensors& values);
  void pull(const PullOptions& options);

  // Copies the gradients, so that the caller may change them as soon as start() has returned.
  void copy_gradients();

  // The future has what was pulled.
  Future<Tensors> start(Timeout timeout) &&;

 private:
  void check_gradients(const Tensors& gradients);
  void take_settings(const PushOptions& options);
  std::optional<std::uint64_t> basis() const;
  std::map<PartitionId, Submission> cut(Time deadline) const;

  std::shared_ptr<ParameterSet::State> set_;
  op::SetRequest::Action action_ = op::SetRequest::Action::kPull;
  bool pulls_ = false;
  Matching writes_;
  Matching reads_;
  Tensors pulled_;
  std::vector<KeyGroup> groups_;
  std::deque<Tensor> copies_;       // which writes_ refers to
  std::optional<Future<>> permit_;  // the check of the tensors that are on a GPU
};

}  // namespace tensorhold
