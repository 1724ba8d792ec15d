// One pull, push or assign: its arguments checked whole, then cut into one request for each owner.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "client/set_state.h"

namespace tensorhold {

class Transfer {
 public:
  explicit Transfer(std::shared_ptr<ParameterSet::State> set);

  // These throw kInvalidArgument. Nothing is sent before start().
  void push(const Tensors& gradients);
  void assign(const Tensors& values);
  void pull(const PullOptions& options);

  // The future has what was pulled.
  Future<Tensors> start(Timeout timeout) &&;

 private:
  // One key's tensor, and the dtype that it travels in.
  struct Side {
    const Tensor* tensor = nullptr;
    DType dtype = DType::kFloat32;
  };

  template <class... Args>
  Error refusal(const char* format, const Args&... args) const;

  const SetSpec::Key& claim(std::vector<Side>& sides, const std::string& key, const Tensor& tensor,
                            const char* role) const;
  std::uint32_t index_of(const std::string& key) const;
  void check_gradients(const Tensors& gradients);
  void count_rejection(op::Reject::Reason reason) const;
  std::map<MemberIndex, Submission> cut(Time deadline) const;

  std::shared_ptr<ParameterSet::State> set_;
  op::Access::Action action_ = op::Access::Action::kPull;
  bool pulls_ = false;
  std::vector<Side> writes_;  // by key
  std::vector<Side> reads_;
  Tensors pulled_;
};

}  // namespace tensorhold
