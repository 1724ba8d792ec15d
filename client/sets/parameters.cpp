#include "tensorhold/parameters.h"

#include <bit>

#include "client/sets/transfer.h"

namespace tensorhold {
namespace {

using StatePtr = std::shared_ptr<ParameterSet::State>;
using Reading = Transfer::Reading;

Reading reading_for_async(const PushOptions& push) { return push.copy ? Reading::kAtOnce : Reading::kLater; }

Future<Tensors> start_pull(const StatePtr& set, const PullOptions& options) {
  Transfer transfer(set);
  transfer.pull(options);
  return std::move(transfer).start(options.timeout);
}

// With a pull behind it, if `pull` is not null.
Future<Tensors> start_push(const StatePtr& set, const Tensors& gradients, const PushOptions& push,
                           const PullOptions* pull, Reading reading, Timeout timeout) {
  Transfer transfer(set);
  transfer.push(gradients, push, reading);
  if (pull != nullptr) transfer.pull(*pull);
  return std::move(transfer).start(timeout);
}

template <class Request>
Response ask_home(const Handle& set, Timeout timeout) {
  Requester& requester = set.holder->requester();
  return requester.run([&] {
    return set.holder->router()
        .submit(set.home, {Request{set.id_for(set.home)}, requester.deadline(timeout)})
        .response;
  });
}

}  // namespace

const std::string& ParameterSet::name() const { return state_->id.name; }
std::uint64_t ParameterSet::generation() const { return state_->id.generation; }
bool ParameterSet::is_mirror() const { return state_->spec.is_mirror(); }
bool ParameterSet::created() const { return state_->created; }
std::uint64_t ParameterSet::version() const { return state_->version; }
std::vector<std::string> ParameterSet::keys() const { return names_of(state_->spec.keys); }
std::optional<Optimizer> ParameterSet::optimizer() const { return state_->tunables().optimizer; }
Consistency ParameterSet::consistency() const { return state_->tunables().consistency; }

std::vector<std::string> ParameterSet::trainable_keys() const {
  std::vector<std::string> names;
  for (const SetSpec::Key& key : state_->spec.keys) {
    if (key.trainable) names.push_back(key.name);
  }
  return names;
}

Tensors ParameterSet::pull(const PullOptions& options) const {
  return state_->holder->requester().run([&] { return start_pull(state_, options); });
}

Future<Tensors> ParameterSet::pull_async(const PullOptions& options) const {
  return state_->holder->requester().watch(start_pull(state_, options));
}

void ParameterSet::push(const Tensors& gradients, Timeout timeout) const { push(gradients, {}, timeout); }

void ParameterSet::push(const Tensors& gradients, const PushOptions& options, Timeout timeout) const {
  state_->holder->requester().run(
      [&] { return start_push(state_, gradients, options, nullptr, Reading::kWhileCallerWaits, timeout); });
}

Future<> ParameterSet::push_async(const Tensors& gradients, Timeout timeout) const {
  return push_async(gradients, {}, timeout);
}

Future<> ParameterSet::push_async(const Tensors& gradients, const PushOptions& options,
                                  Timeout timeout) const {
  const Future<Tensors> pushed =
      start_push(state_, gradients, options, nullptr, reading_for_async(options), timeout);
  return state_->holder->requester().watch(pushed.then([](const Future<Tensors>& done) { done.get(); }));
}

Tensors ParameterSet::push_pull(const Tensors& gradients, const PullOptions& pull,
                                const PushOptions& push) const {
  return state_->holder->requester().run(
      [&] { return start_push(state_, gradients, push, &pull, Reading::kWhileCallerWaits, pull.timeout); });
}

Future<Tensors> ParameterSet::push_pull_async(const Tensors& gradients, const PullOptions& pull,
                                              const PushOptions& push) const {
  return state_->holder->requester().watch(
      start_push(state_, gradients, push, &pull, reading_for_async(push), pull.timeout));
}

void ParameterSet::assign(const Tensors& values, Timeout timeout) const {
  state_->holder->requester().run([&] {
    Transfer transfer(state_);
    transfer.assign(values);
    return std::move(transfer).start(timeout);
  });
}

void ParameterSet::configure(const Optimizer::Settings& changes, Timeout timeout) const {
  state_->configure(changes, timeout);
}

ParameterSet::Standing ParameterSet::standing(Timeout timeout) const {
  const Response response = ask_home<op::AskStanding>(*state_, timeout);
  const auto& numbers = response.as<result::Numbers>();
  return {numbers.at(0), std::bit_cast<double>(numbers.at(1))};
}

void ParameterSet::leave(Timeout timeout) const { ask_home<op::Leave>(*state_, timeout); }

}  // namespace tensorhold
