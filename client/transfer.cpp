#include "client/transfer.h"

#include <algorithm>

#include "client/scatter.h"
#include "client/set_spec.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/elements.h"

namespace tensorhold {

using Action = op::Access::Action;

Transfer::Transfer(std::shared_ptr<ParameterSet::State> set)
    : set_(std::move(set)), writes_(set_->spec.keys.size()), reads_(set_->spec.keys.size()) {
  set_->holder->requester().require_open();
}

template <class... Args>
Error Transfer::refusal(const char* format, const Args&... args) const {
  const char* const verb = action_ == Action::kPush     ? "push to"
                           : action_ == Action::kAssign ? "assign to"
                                                        : "pull from";
  return invalid_argument("{} '{}': {}", verb, printable(set_->id.name),
                          fmt::vformat(format, fmt::make_format_args(args...)));
}

std::uint32_t Transfer::index_of(const std::string& key) const {
  if (const auto found = set_->key_indexes.find(key); found != set_->key_indexes.end()) return found->second;
  const std::vector<std::string> keys = ParameterSet(set_).keys();
  if (keys.front().empty()) throw refusal("the set is one bare tensor, and has no key '{}'", printable(key));
  if (key.empty()) {
    throw refusal("the set is a dict with the keys {}, not one bare tensor", quoted_list(keys));
  }
  throw refusal("there is no key '{}' among {}{}", printable(key), quoted_list(keys),
                did_you_mean(key, keys));
}

// Takes `tensor` as the key's, to travel as it is stored unless the caller changes that.
const SetSpec::Key& Transfer::claim(std::vector<Side>& sides, const std::string& key, const Tensor& tensor,
                                    const char* role) const {
  const std::uint32_t index = index_of(key);
  const SetSpec::Key& stored = set_->spec.keys[index];
  if (sides[index].tensor != nullptr) throw refusal("{} is given twice", describe_key(key));
  if (tensor.shape() != stored.shape) {
    throw refusal("{} has shape {}, but its {} has shape {}", describe_key(key), to_string(stored.shape),
                  role, to_string(tensor.shape()));
  }
  if (tensor.dtype() != stored.stored() && !(is_floating(tensor.dtype()) && is_floating(stored.stored()))) {
    throw refusal("{} has dtype {}, but its {} has dtype {}", describe_key(key), name_of(stored.stored()),
                  role, name_of(tensor.dtype()));
  }
  sides[index] = {&tensor, stored.stored()};
  return stored;
}

void Transfer::push(const Tensors& gradients) {
  action_ = Action::kPush;
  try {
    check_gradients(gradients);
  } catch (const Error&) {
    count_rejection(op::Reject::Reason::kMalformed);
    throw;
  }
  for (const auto& [key, gradient] : gradients) {
    if (all_finite(gradient)) continue;
    count_rejection(op::Reject::Reason::kNotFinite);
    throw refusal("the gradient of {} is not finite: it has a NaN or an Inf as float32; nothing was sent",
                  describe_key(key));
  }
}

void Transfer::check_gradients(const Tensors& gradients) {
  if (!set_->spec.optimizer) throw refusal("the set has no optimizer; use assign, or create it with one");
  for (const auto& [key, gradient] : gradients) {
    const std::uint32_t index = index_of(key);
    if (const SetSpec::Key& stored = set_->spec.keys[index]; !stored.trainable) {
      throw refusal("{} is {}, so it takes no gradient; use assign", describe_key(key),
                    is_floating(stored.dtype) ? "frozen" : name_of(stored.dtype));
    }
    claim(writes_, key, gradient, "gradient");
    if (size_of(gradient.dtype()) == 2) writes_[index].dtype = gradient.dtype();
  }
}

// The owners never see a push that is refused here, but their metrics are where operators look.
void Transfer::count_rejection(op::Reject::Reason reason) const {
  Requester& requester = set_->holder->requester();
  const ContextScope nobodys({.observed = false});
  requester.submit(set_->home, {op::Reject{reason}, requester.now() + std::chrono::seconds(1)});
}

void Transfer::assign(const Tensors& values) {
  action_ = Action::kAssign;
  for (const auto& [key, value] : values) claim(writes_, key, value, "new value");
}

void Transfer::pull(const PullOptions& options) {
  pulls_ = true;
  if (options.dtype && !is_floating(*options.dtype)) {
    throw refusal("dtype must be a float, not {}", name_of(*options.dtype));
  }
  const auto add = [&](const std::string& key) {
    const SetSpec::Key& stored = set_->spec.keys[index_of(key)];
    if (options.out) {
      const auto given = std::ranges::find(*options.out, key, &Tensors::value_type::first);
      if (given == options.out->end()) throw refusal("out= lacks {}", describe_key(key));
      pulled_.push_back(*given);
    } else {
      const DType dtype =
          is_floating(stored.stored()) ? options.dtype.value_or(stored.stored()) : stored.stored();
      pulled_.emplace_back(key, set_->holder->requester().pool().empty(stored.shape, dtype));
    }
  };
  if (options.keys) {
    std::ranges::for_each(*options.keys, add);
  } else if (options.out) {
    pulled_ = *options.out;
  } else {
    for (const SetSpec::Key& key : set_->spec.keys) add(key.name);
  }

  for (const auto& [key, tensor] : pulled_) {
    const SetSpec::Key& stored = claim(reads_, key, tensor, "out=");
    if (!tensor.writable()) throw refusal("out= is read-only for {}", describe_key(key));
    if (!is_floating(stored.stored())) continue;
    const DType narrower =
        size_of(tensor.dtype()) < size_of(stored.stored()) ? tensor.dtype() : stored.stored();
    reads_[index_of(key)].dtype = options.dtype.value_or(narrower);
  }
}

std::map<MemberIndex, Submission> Transfer::cut(Time deadline) const {
  std::map<MemberIndex, Submission> requests;
  const auto request_to = [&](MemberIndex owner) -> Submission& {
    const auto [request, is_new] = requests.try_emplace(owner);
    if (is_new)
      request->second = {
          .operation = op::Access{set_->id_for(owner), action_}, .deadline = deadline, .sink = Payload()};
    return request->second;
  };
  const auto add = [&](const Side& side, std::uint32_t index, bool is_write) {
    if (side.tensor == nullptr) return;
    const SetSpec::Slice& slice = set_->spec.slices[index];
    Submission& request = request_to(slice.owner);
    auto& access = std::get<op::Access>(request.operation);
    (is_write ? access.writes : access.reads).push_back({index, side.dtype});
    (is_write ? request.payload : *request.sink).add(*side.tensor, slice.first, slice.count, side.dtype);
  };
  for (std::uint32_t index = 0; index < set_->spec.slices.size(); ++index) {
    add(writes_[set_->spec.slices[index].key], index, true);
    add(reads_[set_->spec.slices[index].key], index, false);
  }
  // Every part counts every push, so that versions stay level whichever keys are left out.
  if (action_ == Action::kPush) std::ranges::for_each(set_->owners, request_to);
  if (requests.empty()) request_to(set_->home);
  return requests;
}

Future<Tensors> Transfer::start(Timeout timeout) && {
  Holder& holder = *set_->holder;
  const Time deadline = holder.requester().deadline(timeout);
  std::map<MemberIndex, Submission> requests = cut(deadline);
  for (const auto& [owner, request] : requests) holder.requester().await_room(owner, deadline);
  Scatter scatter;
  std::vector<bool> reads;
  for (auto& [owner, request] : requests) {
    reads.push_back(request.sink->bytes() > 0);
    scatter.send(holder, owner, std::move(request));
  }

  const Future<> finished = scatter.finished();
  return finished.then([set = std::move(set_), scatter = std::move(scatter), reads = std::move(reads),
                        pulls = pulls_, pulled = std::move(pulled_)](const Future<>&) mutable {
    scatter.check(set->holder->map());
    std::uint64_t version = ~std::uint64_t{0};
    for (std::size_t i = 0; i < scatter.size(); ++i) {
      const Response& response = scatter.response(i).get();
      if (reads[i] != response.filled_sink) {
        throw conflict("an owner's reply has the wrong size").at("", Outcome::kRan);
      }
      version = std::min(version, response.as<result::Number>());
    }
    if (pulls) set->version = version;
    return std::move(pulled);
  });
}

}  // namespace tensorhold
