#include "tensorhold/parameters.h"

#include "client/scatter.h"
#include "client/set_spec.h"
#include "client/transfer.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

using StatePtr = std::shared_ptr<ParameterSet::State>;

Future<Tensors> start_pull(const StatePtr& set, const Tensors* gradients, const PullOptions& options) {
  Transfer transfer(set);
  if (gradients != nullptr) transfer.push(*gradients);
  transfer.pull(options);
  return std::move(transfer).start(options.timeout);
}

Future<Tensors> start_push(const StatePtr& set, const Tensors& gradients, Timeout timeout) {
  Transfer transfer(set);
  transfer.push(gradients);
  return std::move(transfer).start(timeout);
}

}  // namespace

ParameterSet::State::State(std::shared_ptr<Holder> of, const std::string& name, result::Opened opened,
                           bool won)
    : holder(std::move(of)),
      id{name, opened.generation},
      spec(std::move(opened.spec)),
      incarnations(std::move(opened.incarnations)),
      created(won),
      home(holder->map().home_of(name)),
      owners(owners_of(spec, home)),
      optimizer(spec.optimizer) {
  for (std::uint32_t index = 0; index < spec.keys.size(); ++index) {
    key_indexes.emplace(spec.keys[index].name, index);
  }
}

const std::string& ParameterSet::name() const { return state_->id.name; }
std::uint64_t ParameterSet::generation() const { return state_->id.generation; }
bool ParameterSet::created() const { return state_->created; }
std::uint64_t ParameterSet::version() const { return state_->version; }

std::vector<std::string> ParameterSet::keys() const {
  std::vector<std::string> names;
  for (const SetSpec::Key& key : state_->spec.keys) names.push_back(key.name);
  return names;
}

std::optional<Optimizer> ParameterSet::optimizer() const {
  if (state_->holder->requester().inherited()) return state_->spec.optimizer;
  const std::lock_guard lock(state_->mutex);
  return state_->optimizer;
}

Tensors ParameterSet::pull(const PullOptions& options) const {
  return state_->holder->requester().run([&] { return start_pull(state_, nullptr, options); });
}

Future<Tensors> ParameterSet::pull_async(const PullOptions& options) const {
  return state_->holder->unseen_errors().watch(start_pull(state_, nullptr, options));
}

void ParameterSet::push(const Tensors& gradients, Timeout timeout) const {
  state_->holder->requester().run([&] { return start_push(state_, gradients, timeout); });
}

Future<> ParameterSet::push_async(const Tensors& gradients, Timeout timeout) const {
  return state_->holder->unseen_errors().watch(
      start_push(state_, gradients, timeout).then([](const Future<Tensors>& done) { done.get(); }));
}

Tensors ParameterSet::push_pull(const Tensors& gradients, const PullOptions& options) const {
  return state_->holder->requester().run([&] { return start_pull(state_, &gradients, options); });
}

Future<Tensors> ParameterSet::push_pull_async(const Tensors& gradients, const PullOptions& options) const {
  return state_->holder->unseen_errors().watch(start_pull(state_, &gradients, options));
}

void ParameterSet::assign(const Tensors& values, Timeout timeout) const {
  state_->holder->requester().run([&] {
    Transfer transfer(state_);
    transfer.assign(values);
    return std::move(transfer).start(timeout);
  });
}

void ParameterSet::configure(const Optimizer::Settings& changes, Timeout timeout) const {
  Holder& holder = *state_->holder;
  const std::optional<Optimizer> before = optimizer();
  if (!before) throw invalid_argument("configure '{}': the set has no optimizer", printable(name()));
  before->tuned(changes);

  Scatter scatter;
  holder.requester().run([&] {
    const Time deadline = holder.requester().deadline(timeout);
    for (const MemberIndex owner : state_->owners) {
      scatter.send(holder, owner, {op::Configure{state_->id_for(owner), changes}, deadline});
    }
    return scatter.finished();
  });
  scatter.check(holder.map());
  const std::lock_guard lock(state_->mutex);
  state_->optimizer = state_->optimizer->tuned(changes);
}

}  // namespace tensorhold
