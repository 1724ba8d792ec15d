#include "client/publications/publishing.h"

#include <absl/container/flat_hash_map.h>

#include "client/publications/staging.h"
#include "core/async/coroutine.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "protocol/versions/merging.h"
#include "rref/value/leaves.h"
#include "rref/value/packing.h"
#include "tensor/copy.h"
#include "tensor/elements.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"
#include "transport/payload/shared_arrays.h"

namespace tensorhold {
namespace {

// What one rank gives, checked, and in a form that can be sent more than once.
class Contribution {
 public:
  // Throws kInvalidArgument. It reads GPU tensors at this place in their streams.
  Contribution(Holder& holder, const std::string& name, const Tensors& tensors, const PublishOptions& options,
               bool copy)
      : holder_(holder), name_(name) {
    const std::size_t count = tensors.size() + options.extras.size();
    if (count > kMaxPublishedKeys)
      throw past_limit("a version has 1 to {} keys, not {}", kMaxPublishedKeys, count);
    if (options.dtype && !is_floating(*options.dtype))
      throw refusal("dtype must be a float, not {}", name_of(*options.dtype));
    Outline outline;
    outline.keys.reserve(tensors.size());
    absl::flat_hash_map<const std::byte*, std::uint32_t> first_at;
    std::size_t pieces = 0;
    for (const auto& [key, tensor] : tensors) {
      const auto place = static_cast<std::uint32_t>(outline.keys.size());
      pieces += options.pieces.count(key);
      Outline::Key& described = outline.keys.emplace_back(describe(key, tensor, options));
      const std::uint32_t twin = first_at.try_emplace(tensor.data(), place).first->second;
      if (twin != place && tensor.size() > 0 && is_same_view(tensors[twin].second, tensor))
        described.tied_to = twin;
      pieces_.emplace_back(described.tied_to ? pieces_[twin].first : take(key, tensor, described.dtype, copy),
                           described.dtype);
    }
    for (const auto& [key, piece] : options.pieces) {
      if (pieces < options.pieces.size() && tensors.find(key) == nullptr)
        throw refusal("there is no tensor for the piece of {}", describe_key(key));
    }
    for (const auto& [key, value] : options.extras)
      outline.extras.emplace_back(key, flattened(describe_key(key), value));
    if (!options.meta.is_none()) outline.meta = flattened("meta", options.meta);
    offer_.add(to_bytes(outline));
    for (Future<>& chunk : landing_) offer_.hold(std::move(chunk));
  }

  // It goes only when the GPUs have given their tensors up, so the two below need not wait.
  const Payload& offer() const { return offer_; }

  std::vector<Payload> parts(const RankTask& task) const {
    return cut_into_parts(task, [this](std::uint32_t key) { return pieces_.at(key); });
  }

  Payload checksums(const RankTask& task) const {
    std::vector<std::int64_t> sums;
    for (const auto& [key, box] : task.proofs) {
      const auto& [tensor, dtype] = pieces_.at(key);
      sums.push_back(static_cast<std::int64_t>(checksum_of(tensor.block(box.offset, box.extent), dtype)));
    }
    Payload payload;
    payload.add(Tensor::of(sums));
    return payload;
  }

 private:
  Outline::Key describe(const std::string& key, const Tensor& tensor, const PublishOptions& options) const {
    // Weights of 8 bits are quantized, and go with scales that are meant for them as they are.
    const DType dtype = is_floating(tensor.dtype()) && size_of(tensor.dtype()) > 1
                            ? options.dtype.value_or(tensor.dtype())
                            : tensor.dtype();
    const auto piece = options.pieces.find(key);
    if (piece == options.pieces.end()) return {key, dtype, tensor.shape(), {{Box::all_of(tensor.shape())}}};
    const auto& [offset, whole] = piece->second;
    element_count(whole);
    const Box box{offset, tensor.shape()};
    if (!box.lies_in(whole)) {
      throw refusal("the piece of {} has shape {} and offset {}, which is outside its whole shape {}",
                    describe_key(key), to_string(tensor.shape()), to_string(offset), to_string(whole));
    }
    return {key, dtype, whole, {{box}}};
  }

  Tensor take(const std::string& key, const Tensor& tensor, DType dtype, bool copy) {
    if (tensor.size() == 0) return Tensor::empty(tensor.shape(), dtype);
    if (!tensor.device().is_host()) {
      require_not_captured(Stream::current(tensor.device()));
      const Download copied = download(tensor, 0, tensor.size(), dtype, tensor.size() * size_of(dtype));
      landing_.insert(landing_.end(), copied.chunks.begin(), copied.chunks.end());
      return copied.host.reshaped(tensor.shape());
    }
    require_usable_memory(tensor.data());
    if (dtype != tensor.dtype() && !fits_in(tensor, dtype))
      throw refusal("{} has a value that is too large for {}", describe_key(key), name_of(dtype));
    return copy ? frozen_copy(tensor, dtype, holder_.requester().pool()) : tensor;
  }

  std::string flattened(const std::string& what, const Value& value) const try {
    for_each_leaf(value, [](const Value& leaf) {
      const auto* tensor = leaf.get_if<Tensor>();
      if (leaf.get_if<RRef>() != nullptr) throw invalid_argument("a version cannot hold a reference");
      if (tensor != nullptr && !tensor->device().is_host())
        throw invalid_argument("an array inside it is on a GPU; give that a key of its own");
    });
    const Packed packed = pack(value, holder_);
    return flatten(packed.nodes, packed.payload);
  } catch (const Error& error) {
    throw refusal("{}: {}", what, error.what());
  }

  template <class... Args>
  Error refusal(fmt::format_string<const Args&...> format, const Args&... args) const {
    return invalid_argument("publish '{}': {}", printable(name_), fmt::format(format, args...));
  }

  Holder& holder_;
  const std::string name_;
  std::vector<std::pair<Tensor, DType>> pieces_;  // on the host, by key, with the dtype to be stored
  std::vector<Future<>> landing_;
  Payload offer_;
};

struct Publishing {
  std::shared_ptr<Holder> holder;
  std::shared_ptr<PublicationMemory> memory;
  op::Offer offer;
  std::shared_ptr<const Contribution> given;
  Time deadline;
  Site site;

  Future<Response> ask_home(Operation operation, Payload payload = {}, const char* advice = nullptr) const {
    return holder->router()
        .submit(holder->map().partitions().home_of(offer.name), {.operation = std::move(operation),
                                                                 .deadline = deadline,
                                                                 .site = site,
                                                                 .payload = std::move(payload),
                                                                 .advice = advice})
        .response;
  }
};

// An outline takes memory too.
Future<Response> make_offer(const Publishing& call) {
  for (bool is_last_try = false;;) {
    const Future<Response> offered = call.ask_home(call.offer, call.given->offer());
    const Future<> answered = completion_of(offered);
    co_await answered;
    if (offered.error() == nullptr) co_return std::move(*state_of(offered)->value);
    if (offered.error()->code() != Code::kResourceExhausted || is_last_try) throw *offered.error();
    const Future<bool> made = expire_for_room(*call.holder, call.offer.name, call.deadline);
    const bool may_have_more = co_await made;
    is_last_try = !may_have_more;
  }
}

Future<std::int64_t> attempt_publishing(const Publishing& call) {
  std::optional<OpenDraft> draft;
  RankTask task;
  try {
    const Future<Response> offered = make_offer(call);
    const Future<> answered = completion_of(offered);
    co_await answered;
    offered.get();
    const Response answer = std::move(*state_of(offered)->value);  // so that the draft has the only receipt
    draft.emplace(*call.holder, call.offer.name, answer);
    task = read_rank_task(bytes_in(answer.data));
    std::map<PartId, Payload> parts;
    for (Payload& part : call.given->parts(task))
      parts.emplace(task.stream.part(parts.size()), std::move(part));
    const Future<> roomy = draft->make_room_for_copies(call.deadline);
    co_await roomy;
    const Future<> staged = draft->stage(std::move(parts), call.deadline);
    co_await staged;
  } catch (const Error& error) {
    Error::Details details = error.details();
    if (details.outcome != Outcome::kNotRun) details.message += " (Nothing was published.)";
    details.outcome = Outcome::kNotRun;
    throw Error(std::move(details));
  }
  const Future<Response> published =
      call.ask_home(op::Publish{draft->version(), call.offer.rank}, call.given->checksums(task),
                    call.offer.ranks > 1 ? "another rank has not sent all its parts" : nullptr);
  const Response answer = co_await published;
  co_return static_cast<std::int64_t>(answer.as<result::Number>());
}

// A draft ends with its home's head, and with this client's lease there.
Future<std::int64_t> publish_after(Future<> earlier, Publishing given) {
  co_await earlier;
  Publishing call = std::move(given);  // so that the tensors go before the caller hears
  if (!call.offer.exact)
    call.offer.version = std::min(call.memory->highest(call.offer.name), kMaxVersion) + 1;
  for (;;) {
    const Future<std::int64_t> attempt = attempt_publishing(call);
    try {
      const std::int64_t number = co_await attempt;
      call.memory->note_published(call.offer.name, number);
      co_return number;
    } catch (const Error& error) {
      const bool was_cut = error.code() == Code::kOwnerLost || error.code() == Code::kExpired;
      if (!was_cut || error.outcome() != Outcome::kNotRun) throw;
    }
  }
}

void await_earlier(const Requester& requester, const Future<>& earlier, Time deadline) {
  if (earlier.done() || earlier.wait_for(until(deadline, requester.now()))) return;
  throw timed_out("an earlier publish_async of this client is still unfinished").at("", Outcome::kNotRun);
}

Publishing prepare_publishing(const Client::State& client, const std::string& name, const Tensors& tensors,
                              const PublishOptions& options, Site site, bool copy) {
  Holder& holder = *client.holder;
  holder.requester().require_open();
  check_name("a publication's name", name);
  if (!options.group.empty()) check_name("a group", options.group);
  const auto require = [&name](const char* what, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value < least || value > most)
      throw invalid_argument("publish '{}': {} is from {} to {}, not {}", printable(name), what, least,
                             most == kMaxVersion ? "2^62" : std::to_string(most), value);
  };
  require("a version", options.version.value_or(0), 0, kMaxVersion);
  require("ranks", options.ranks, 1, kMaxRanks);
  require("rank", options.rank, 0, options.ranks - 1);
  require("keep", options.keep, 1, kMaxKept);
  if (options.ranks > 1 && !options.version)
    throw invalid_argument(
        "publish '{}': several ranks must give version=, such as their step, to find each other",
        printable(name));
  if (options.ranks == 1 && tensors.empty() && options.extras.empty())
    throw invalid_argument("publish '{}': a version has 1 to {} keys, not 0", printable(name),
                           kMaxPublishedKeys);
  const Time deadline = holder.requester().deadline(options.timeout);
  return {client.holder,
          client.publications,
          {name, options.version.value_or(0), options.version.has_value(),
           static_cast<std::uint32_t>(options.rank), static_cast<std::uint32_t>(options.ranks), options.group,
           static_cast<std::uint32_t>(options.keep)},
          std::make_shared<const Contribution>(holder, name, tensors, options, copy),
          deadline,
          site};
}

}  // namespace

void await_publishing(const Client::State& client, const std::optional<std::string>& name, Timeout timeout) {
  Requester& requester = client.holder->requester();
  requester.require_open();
  await_earlier(requester, client.publications->calls_alone(name), requester.deadline(timeout));
}

Future<std::int64_t> start_publish(const Client::State& client, const std::string& name,
                                   const Tensors& tensors, const PublishOptions& options, Site site) {
  Publishing call = prepare_publishing(client, name, tensors, options, site, false);
  await_earlier(client.holder->requester(), client.publications->last_of(name, options.rank), call.deadline);
  return publish_after(ready_future(), std::move(call));
}

Future<std::int64_t> start_publish_async(const Client::State& client, const std::string& name,
                                         const Tensors& tensors, const PublishOptions& options, Site site) {
  Publishing call = prepare_publishing(client, name, tensors, options, site, options.copy);
  const Future<> earlier = client.publications->last_of(name, options.rank);
  const Promise<> over;
  client.publications->add_call(name, options.rank, options.ranks == 1, over.future());
  const Future<std::int64_t> published = publish_after(earlier, std::move(call));
  state_of(published)->add_callback(
      [over, barriers = client.holder->requester().hold_barriers()](const auto&) { over.set_value(); });
  return published;
}

}  // namespace tensorhold
