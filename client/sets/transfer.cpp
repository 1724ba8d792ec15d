#include "client/sets/transfer.h"

#include <algorithm>

#include "client/scatter.h"
#include "client/sets/number_check.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/step_settings.h"
#include "tensor/elements.h"
#include "transport/payload/finite_check.h"
#include "transport/payload/shared_arrays.h"

namespace tensorhold {
namespace {

using SetAction = op::SetRequest::Action;

constexpr const char* kAdviceToWorkers =
    "a pull waits for the other workers, which `psctl describe` shows, so start any that are missing and "
    "pull again";

[[noreturn]] void refuse_gradient(const ParameterSet::State& set, const std::string& key,
                                  const std::string& fault) {
  set.count_rejection(op::CountRejectedPush::Reason::kNotFinite);
  throw Matching(set.keys, "push to", set.id.name)
      .refusal("the gradient of {} {}; no owner has applied it", describe_key(key), fault);
}

// The check of a push that streams keeps no names, so this looks again, and throws what an earlier check
// would.
void refuse_if_failed(const FiniteCheck& check, const ParameterSet::State& set, const Tensors& gradients) {
  if (!check.failed()) return;
  for (const auto& [key, gradient] : gradients) {
    const std::string fault = NumberCheck().fault_of(set.spec.keys[set.keys.by_name.at(key)], gradient);
    if (!fault.empty()) refuse_gradient(set, key, fault);
  }
}

// Otherwise a push that can run nowhere would still wait for an owner that is down.
void give_up_if_failed(const Scatter& sent, const std::shared_ptr<FiniteCheck>& check, Holder& holder) {
  const auto on_response = [check = std::weak_ptr(check), requester = holder.requester().weak_from_this(),
                            call = sent.call()](const Future<Response>&) {
    const auto verdict = check.lock();
    if (const auto alive = verdict && verdict->failed() ? requester.lock() : nullptr)
      alive->abandon_call(call);
  };
  for (std::size_t i = 0; i < sent.size(); ++i) sent.response(i).on_done(on_response);
}

void refuse_if_overtaken(const OpenRead* read, const ParameterSet::State& set) {
  if (read == nullptr || !read->is_overtaken) return;
  throw unavailable(
      "a pull from '{}' lost its owner while it waited for other workers, and this client's later writes may "
      "have run before it; pull again",
      printable(set.id.name))
      .at("", Outcome::kRan);
}

void note_pull(ParameterSet::State& set, std::uint64_t version) {
  set.version.store(version, std::memory_order_release);
  set.has_pulled.store(true, std::memory_order_release);
}

// The version that all shards have read, unless a restart has kept them from reading the same.
std::optional<std::uint64_t> common_version(const Scatter& sent) {
  for (std::size_t i = 0; i < sent.size(); ++i) {
    if (sent.response(i).error() != nullptr) return std::nullopt;
    const auto& read = sent.response(i).get().as<result::Numbers>();
    if (read.size() != 2 || read != sent.response(0).get().as<result::Numbers>()) return std::nullopt;
  }
  return sent.response(0).get().as<result::Numbers>().front();
}

}  // namespace

Transfer::Transfer(std::shared_ptr<ParameterSet::State> set)
    : set_(std::move(set)),
      writes_(set_->keys, "assign to", set_->id.name),
      reads_(set_->keys, "pull from", set_->id.name) {
  set_->holder->requester().require_open();
}

void Transfer::push(const Tensors& gradients, const PushOptions& options, Reading reading) {
  action_ = SetAction::kPush;
  writes_.verb = reads_.verb = "push to";
  try {
    check_gradients(gradients);
    take_settings(options);
  } catch (const Error&) {
    set_->count_rejection(op::CountRejectedPush::Reason::kMalformed);
    throw;
  }
  if (reading == Reading::kWhileCallerWaits && is_worth_streaming(gradients)) {
    unchecked_ = &gradients;
  } else {
    check_numbers(gradients, reading == Reading::kAtOnce);
  }
}

// What fits in one chunk is still in the cache when it is copied.
bool Transfer::is_worth_streaming(const Tensors& gradients) const {
  std::uint64_t bytes = 0;
  for (const auto& [key, gradient] : gradients) {
    if (!gradient.device().is_host()) return false;
    bytes += gradient.bytes();
  }
  return bytes > set_->holder->requester().config().limits.chunk_bytes;
}

void Transfer::check_numbers(const Tensors& gradients, bool copy) {
  NumberCheck numbers;
  for (const auto& [key, gradient] : gradients) {
    const std::uint32_t index = writes_.index_of(key);
    if (copy && copy_if_finite(writes_[index])) continue;
    const std::string fault = numbers.fault_of(set_->spec.keys[index], gradient);
    if (!fault.empty()) refuse_gradient(*set_, key, fault);
  }
  permit_ = numbers.permit("a gradient");
  if (!permit_) return;
  permit_ = permit_->then([weak = std::weak_ptr(set_)](const Future<>& finite) {
    const auto set = weak.lock();
    const bool refused = finite.error() != nullptr && finite.error()->code() == Code::kInvalidArgument;
    if (set && refused) set->count_rejection(op::CountRejectedPush::Reason::kNotFinite);
    finite.get();
  });
}

void Transfer::check_gradients(const Tensors& gradients) {
  if (!set_->spec.optimizer)
    throw writes_.refusal("the set has no optimizer; use assign, or create it with one");
  for (const auto& [key, gradient] : gradients) {
    if (const SetSpec::Key& stored = set_->spec.keys[writes_.index_of(key)]; !stored.trainable) {
      throw writes_.refusal("{} is {}, so it takes no gradient; use assign", describe_key(key),
                            is_floating(stored.dtype) ? "frozen" : name_of(stored.dtype));
    }
    Matching::Match& match = writes_.add(key, gradient, "gradient");
    if (size_of(gradient.dtype()) == 2) match.dtype = gradient.dtype();
  }
}

void Transfer::take_settings(const PushOptions& options) {
  if (!options.settings.empty()) groups_.push_back({{}, options.settings});
  for (const ParamGroup& given : options.groups) {
    if (given.keys.empty()) continue;
    KeyGroup& group = groups_.emplace_back(KeyGroup{{}, given.settings});
    for (const std::string& key : given.keys) group.keys.push_back(writes_.index_of(key));
  }
  try {
    const StepSettings checked(set_->spec, groups_);
  } catch (const Error& error) {
    throw writes_.refusal("{}", error.what());
  }
}

void Transfer::assign(const Tensors& values) {
  set_->require_not_mirror();
  action_ = SetAction::kAssign;
  NumberCheck numbers;
  for (const auto& [key, value] : values) {
    writes_.add(key, value, "new value");
    const std::string fault = numbers.fault_of(set_->spec.keys[writes_.index_of(key)], value);
    if (!fault.empty())
      throw writes_.refusal("the new value of {} {}; nothing was sent", describe_key(key), fault);
  }
  permit_ = numbers.permit("a new value");
}

// False if the gradient is not finite, or needs no copy. A GPU's tensors are read at the call's place in
// their stream, and those from empty() are meant to be lent.
bool Transfer::copy_if_finite(Matching::Match& gradient) {
  const Tensor& given = *gradient.tensor;
  if (!given.device().is_host() || given.frozen() || SharedArray::at(given.data())) return false;
  const Tensor copy = set_->holder->requester().pool().empty(given.shape(), gradient.dtype);
  if (!read_finite_elements(given, 0, given.size(), gradient.dtype, copy.mutable_data())) return false;
  copy.freeze();
  gradient.tensor = &copies_.emplace_back(copy);
  return true;
}

void Transfer::pull(const PullOptions& options) {
  pulls_ = true;
  pulled_ = reads_.add_outputs(options, set_->holder->requester().pool());
}

// A handle that has not pulled can know only the initial values. Only a round must insist on that.
std::optional<std::uint64_t> Transfer::basis() const {
  const bool known = set_->has_pulled || std::holds_alternative<Sync>(set_->spec.consistency);
  return action_ == SetAction::kPush && known ? std::optional(set_->version.load()) : std::nullopt;
}

RecycledMap<PartitionId, Submission> Transfer::cut(Time deadline) const {
  const bool may_wait = pulls_ && set_->spec.has_workers();
  RecycledMap<PartitionId, Submission> requests;
  const auto request_to = [&](PartitionId partition) -> Submission& {
    const auto [entry, is_new] = requests.try_emplace(partition);
    Submission& request = entry->second;
    if (!is_new) return request;
    request.operation = op::SetRequest{.set = set_->id_for(partition),
                                       .action = action_,
                                       .basis = basis(),
                                       .groups = groups_,
                                       .others_read = pulls_};
    request.deadline = deadline;
    request.sink.emplace();
    request.copied = !copies_.empty() && !may_wait;
    request.paced = !may_wait;
    request.reads = pulls_;
    request.open_read = open_read_;
    request.advice = may_wait ? kAdviceToWorkers : nullptr;
    if (permit_) request.payload.hold(*permit_);
    return request;
  };
  const auto add = [&](const Matching::Match& side, std::uint32_t index, bool is_write) {
    if (side.tensor == nullptr) return;
    const SetSpec::Slice& slice = set_->spec.slices[index];
    Submission& request = request_to(slice.partition);
    auto& access = std::get<op::SetRequest>(request.operation);
    (is_write ? access.writes : access.reads).push_back({index, side.dtype});
    (is_write ? request.payload : *request.sink).add(*side.tensor, slice.first, slice.count, side.dtype);
  };
  for (std::uint32_t index = 0; index < set_->spec.slices.size(); ++index) {
    add(writes_[set_->spec.slices[index].key], index, true);
    add(reads_[set_->spec.slices[index].key], index, false);
  }
  // Every shard takes part in every call, whichever keys are left out. See Note [One order].
  std::ranges::for_each(set_->partitions, request_to);
  return requests;
}

Future<Tensors> Transfer::start(Timeout timeout) && {
  const Time deadline = set_->holder->requester().deadline(timeout);
  std::optional<Promise<>> reading;  // ends with the transfer, however that does
  const bool is_awaited = CallContext::current().interrupted != nullptr;
  if (pulls_ && !is_awaited && (set_->partitions.size() > 1 || set_->spec.has_workers())) {
    open_read_ = make_recycled<OpenRead>(OpenRead{reading.emplace().future(), set_->spec.has_workers()});
  }
  Future<Tensors> done = std::move(*this).send(deadline);
  if (reading) state_of(done)->add_callback([over = std::move(*reading)](const auto&) { over.set_value(); });
  return done;
}

Future<Tensors> Transfer::send(Time deadline) && {
  Holder& holder = *set_->holder;
  RecycledMap<PartitionId, Submission> requests = cut(deadline);
  std::shared_ptr<FiniteCheck> check = unchecked_ != nullptr ? std::make_shared<FiniteCheck>() : nullptr;
  if (check) {
    for (auto& [partition, request] : requests) request.payload.check_with(check);
  }
  Scatter sent(holder, std::move(requests));
  if (sent.size() > 1) return finish_spanning(std::move(*this), std::move(sent), std::move(check), deadline);
  return std::move(sent).gather([set = std::move(set_), pulls = pulls_, pulled = std::move(pulled_),
                                 check = std::move(check), read = std::move(open_read_),
                                 gradients = unchecked_](const Scatter& scatter) mutable {
    if (check) refuse_if_failed(*std::exchange(check, nullptr), *set, *gradients);
    scatter.check(set->holder->map());
    refuse_if_overtaken(read.get(), *set);
    if (pulls) note_pull(*set, scatter.response(0).get().as<result::Number>());
    return std::move(pulled);
  });
}

Future<Tensors> Transfer::finish_spanning(Transfer self, Scatter sent, std::shared_ptr<FiniteCheck> check,
                                          Time deadline) {
  ParameterSet::State& set = *self.set_;
  if (check) give_up_if_failed(sent, check, *set.holder);
  for (bool has_written = false;;) {
    sent.end_together(*set.holder);
    const Future<> finished = sent.finished();
    co_await finished;
    if (check) refuse_if_failed(*std::exchange(check, nullptr), set, *self.unchecked_);
    try {
      sent.check_as_one(set.holder->map(), set.home, self.pulls_);
      if (!self.pulls_) break;
      if (const std::optional<std::uint64_t> version = common_version(sent)) {
        sent.check(set.holder->map());
        refuse_if_overtaken(self.open_read_.get(), set);
        note_pull(set, *version);
        break;
      }
      has_written |= self.action_ != SetAction::kPull;
      sent = Scatter(*set.holder, self.only_reads(deadline));
    } catch (const Error& error) {
      if (!has_written) throw;
      Error::Details details = error.details();
      details.message = "the push has run, but not its pull: " + details.message;
      details.outcome = Outcome::kRan;
      for (auto& [owner, outcome] : details.outcomes) outcome = Outcome::kRan;
      throw Error(std::move(details));
    }
  }
  co_return std::move(self.pulled_);
}

// The caller's arguments may be gone by now, but not the tensors that the pull gives back.
RecycledMap<PartitionId, Submission> Transfer::only_reads(Time deadline) const {
  Transfer again(set_);
  again.pulls_ = true;
  again.open_read_ = open_read_;
  if (open_read_) open_read_->is_repeated = true;
  for (const auto& [key, tensor] : pulled_) {
    const std::uint32_t index = again.reads_.index_of(key);
    again.reads_[index] = {&tensor, reads_[index].dtype};
  }
  return again.cut(deadline);
}

}  // namespace tensorhold
