// A newcomer's side of a catch-up, up to the point at which it has a state. See Note [Catching up].
#pragma once

#include <memory>
#include <optional>

#include "services/replica/means.h"

namespace tensorhold {

// Confined to the loop. It may be destroyed once the scope of its quarters is closed and idle.
class Intake {
 public:
  Intake(const ReplicaMeans& means, StoreId store)
      : means_(means), store_(store), quarters_(Quarters::of_its_own(means.copies)) {}

  const Quarters& quarters() const { return quarters_; }

  // For kInvite, kMoment, kObject and kPage. They are carried out in order.
  Future<> take(op::Relay::Kind kind, Tensor payload);

  // For kSeal. The copy has a journal, and no checkpoint yet.
  Future<std::shared_ptr<Copy>> finish();

 private:
  Future<> make_directory();
  void begin(const Tensor& manifest);
  Future<> end_object();

  const ReplicaMeans& means_;
  const StoreId store_;
  Quarters quarters_;
  SerialQueue queue_;
  std::unique_ptr<Partition> partition_;
  std::shared_ptr<Loader> loader_;
};

}  // namespace tensorhold
