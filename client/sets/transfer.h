// One pull, push or assign: its arguments checked whole, then cut into one request for each partition.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "client/sets/set_state.h"
#include "core/recycling.h"

namespace tensorhold {

class FiniteCheck;
class Scatter;

class Transfer {
 public:
  explicit Transfer(std::shared_ptr<ParameterSet::State> set);

  // How a push reads gradients on the host, and so when it finds one that is not finite.
  enum class Reading : std::uint8_t {
    kWhileCallerWaits,  // as they are sent; the future has the refusal. `gradients` outlives the future
    kLater,             // as they are sent, after a check in push()
    kAtOnce,            // push() copies and checks them, so that the caller may change them
  };

  // These throw kInvalidArgument. Nothing is sent before start().
  void push(const Tensors& gradients, const PushOptions& options, Reading reading);
  void assign(const Tensors& values);
  void pull(const PullOptions& options);

  // The future has what was pulled.
  Future<Tensors> start(Timeout timeout) &&;

 private:
  void check_gradients(const Tensors& gradients);
  bool is_worth_streaming(const Tensors& gradients) const;
  void check_numbers(const Tensors& gradients, bool copy);
  bool copy_if_finite(Matching::Match& gradient);
  void take_settings(const PushOptions& options);
  std::optional<std::uint64_t> basis() const;
  RecycledMap<PartitionId, Submission> cut(Time deadline) const;
  RecycledMap<PartitionId, Submission> only_reads(Time deadline) const;
  Future<Tensors> send(Time deadline) &&;
  static Future<Tensors> finish_spanning(Transfer self, Scatter sent, std::shared_ptr<FiniteCheck> check,
                                         Time deadline);

  std::shared_ptr<ParameterSet::State> set_;
  op::SetRequest::Action action_ = op::SetRequest::Action::kPull;
  bool pulls_ = false;
  Matching writes_;
  Matching reads_;
  Tensors pulled_;
  std::shared_ptr<OpenRead> open_read_;
  std::vector<KeyGroup> groups_;
  std::list<Tensor> copies_;            // which writes_ refers to
  std::optional<Future<>> permit_;      // the check of the tensors that are on a GPU
  const Tensors* unchecked_ = nullptr;  // gradients that are checked as they are sent
};

}  // namespace tensorhold
