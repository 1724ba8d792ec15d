#include "client/publications/pulling.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "client/scatter.h"
#include "core/async/coroutine.h"
#include "core/text.h"
#include "protocol/versions/patch.h"
#include "tensor/copy.h"

namespace tensorhold {
namespace {

// Works out which bytes of which parts fill the tensors of a pull.
class PullPlan {
 public:
  PullPlan(const Snapshot::Contents& contents, const PullOptions& options, const Selection& selection,
           BufferPool& pool)
      : contents_(contents) {
    take_slices(selection);
    Matching reads(sliced_index_ ? *sliced_index_ : contents.index, "pull from", contents.version.name);
    if (selection.since && !options.out) throw reads.refusal("since= says what out= holds, so it needs out=");
    pulled = reads.add_outputs(options.keys ? without_extras(options) : options, pool);
    if (selection.strict && options.out && !options.keys) require_all_keys(reads);
    if (options.out) note_shared_memory(reads);
    for (std::uint32_t key = 0; key < contents.keys.size(); ++key) {
      if (reads[key].tensor != nullptr && !overwritten_.contains(key) && !copy_from_twin(key, reads))
        order(key, reads[key]);
    }
  }

  Tensors pulled;
  PartOrders orders;
  std::vector<std::pair<Tensor, Tensor>> copies;  // to and from, once the rest has come

 private:
  struct Slice {
    bool operator==(const Slice&) const = default;

    // Of the axes that the result has.
    Shape shown(const Shape& numbers) const {
      Shape kept;
      for (std::size_t axis = 0; axis < numbers.size(); ++axis) {
        if (axis >= is_dropped.size() || !is_dropped[axis]) kept.push_back(numbers[axis]);
      }
      return kept;
    }

    Box box;
    std::vector<bool> is_dropped;
  };

  void take_slices(const Selection& selection) {
    if (selection.slices.empty()) return;
    sliced_keys_ = contents_.keys;
    for (const auto& [name, ranges] : selection.slices) {
      const std::uint32_t key = contents_.index.index_of(name, "pull from", contents_.version.name);
      const Shape& shape = contents_.keys[key].shape;
      Slice slice{Box::all_of(shape)};
      bool fits = ranges.size() <= shape.size();
      for (std::size_t axis = 0; fits && axis < ranges.size(); ++axis) {
        const auto [start, stop, is_index] = ranges[axis];
        fits = 0 <= start && start <= stop && stop <= shape[axis] && (!is_index || stop - start == 1);
        slice.box.offset[axis] = start;
        slice.box.extent[axis] = fits ? stop - start : 0;
        slice.is_dropped.push_back(is_index);
      }
      if (!fits) {
        throw invalid_argument("pull from '{}': the slice of {} is outside its shape {}",
                               printable(contents_.version.name), describe_key(name), to_string(shape));
      }
      sliced_keys_[key].shape = slice.shown(slice.box.extent);
      slices_.emplace(key, std::move(slice));
    }
    sliced_index_.emplace(sliced_keys_, contents_.index.noun);
  }

  Slice slice_of(std::uint32_t key) const {
    const auto found = slices_.find(key);
    return found != slices_.end() ? found->second : Slice{Box::all_of(contents_.keys[key].shape)};
  }

  PullOptions without_extras(PullOptions options) const {
    absl::flat_hash_set<std::string_view> extras;
    for (const auto& [key, value] : contents_.outline.extras) extras.insert(key);
    std::erase_if(*options.keys, [&extras](const std::string& key) { return extras.contains(key); });
    return options;
  }

  void require_all_keys(const Matching& reads) const {
    std::vector<std::string> lacking;
    for (std::uint32_t key = 0; key < contents_.keys.size(); ++key) {
      if (reads[key].tensor == nullptr) lacking.push_back(contents_.keys[key].name);
    }
    if (lacking.empty()) return;
    throw reads.refusal("out= lacks {}, which version {} has; give keys= or strict=False to pull a part",
                        quoted_list(lacking), contents_.number);
  }

  // Where `out` has one tensor under several keys, the last of them fills it, as in load_state_dict().
  void note_shared_memory(const Matching& reads) {
    absl::flat_hash_map<const std::byte*, std::uint32_t> last_at;
    for (std::uint32_t key = 0; key < contents_.keys.size(); ++key) {
      const Tensor* const tensor = reads[key].tensor;
      if (tensor == nullptr || tensor->size() == 0) continue;
      const std::uint32_t earlier =
          std::exchange(last_at.try_emplace(tensor->data(), key).first->second, key);
      if (earlier != key && is_same_view(*reads[earlier].tensor, *tensor)) overwritten_.insert(earlier);
    }
  }

  // Tied keys travel once.
  bool copy_from_twin(std::uint32_t key, const Matching& reads) {
    const Tensor& to = *reads[key].tensor;
    const std::optional<std::uint32_t> tied_to = contents_.outline.keys[key].tied_to;
    if (!tied_to || !to.device().is_host()) return false;
    const bool is_root_pulled = reads[*tied_to].tensor != nullptr && !overwritten_.contains(*tied_to);
    const std::uint32_t twin =
        pulled_for_.try_emplace(*tied_to, is_root_pulled ? *tied_to : key).first->second;
    const Tensor& from = *reads[twin].tensor;
    if (twin == key || !from.device().is_host() || from.dtype() != to.dtype() ||
        slice_of(twin) != slice_of(key))
      return false;
    copies.emplace_back(to, from);
    return true;
  }

  void order(std::uint32_t index, const Matching::Match& to) {
    const Outline::Key& key = contents_.outline.keys[index];
    const Slice slice = slice_of(index);
    for (const Outline::Piece& piece : key.pieces) {
      const std::optional<Box> common = piece.box.meet(slice.box);
      if (!common) continue;
      const Tensor block =
          to.tensor->block(slice.shown(common->within(slice.box).offset), slice.shown(common->extent));
      order_block(contents_.outline, piece, common->within(piece.box), key.dtype, to.dtype, block, orders);
    }
  }

  const Snapshot::Contents& contents_;
  std::map<std::uint32_t, Slice> slices_;
  std::vector<SetSpec::Key> sliced_keys_;
  std::optional<KeyIndex> sliced_index_;
  absl::flat_hash_set<std::uint32_t> overwritten_;
  std::map<std::uint32_t, std::uint32_t> pulled_for_;  // by the first of some tied keys: the one that travels
};

struct VersionPull {
  std::shared_ptr<const Snapshot::Contents> contents;
  std::shared_ptr<Snapshot::Pin> pin;
  Time deadline;

  Holder& holder() const { return *pin->holder; }
  PartitionId home() const { return holder().map().partitions().home_of(contents->version.name); }
  PartitionId partition_of(PartId part) const {
    return partition_of_part(part, home(), holder().map().partitions().size());
  }

  Submission request(PartId part, PartOrder order, std::optional<std::int64_t> since) const {
    Submission submission{.operation = op::ReadPart{contents->version, part, since},
                          .deadline = deadline,
                          .sink = std::move(order.sink)};
    submission.payload.add(to_bytes(order.views));
    return submission;
  }
};

Future<> take_whole(const Future<Response>& asked) {
  return asked.then([](const Future<Response>& done) {
    if (done.get().missed_sink) throw conflict("an owner's reply has the wrong size").at("", Outcome::kRan);
  });
}

// See Note [Patches].
Future<> take_changes(const Future<Response>& asked, const VersionPull& pull, PartId part, PartOrder order) {
  return asked.then([pull = std::optional(pull), part,
                     order = std::move(order)](const Future<Response>& done) mutable {
    const VersionPull own = *std::exchange(pull, std::nullopt);
    PartOrder wanted = std::move(order);
    if (done.get().as<result::Number>() == 0) return take_whole(done);
    if (apply_patch(bytes_in(done.get().data), wanted.sink)) return ready_future();
    return take_whole(own.holder()
                          .router()
                          .submit(own.partition_of(part), own.request(part, std::move(wanted), std::nullopt))
                          .response);
  });
}

// Only the home knows why a part is gone.
Future<Error> explain_missing_part(const VersionPull& pull, Error missing) {
  const Snapshot::Contents& contents = *pull.contents;
  const Future<Response> asked =
      pull.holder().router().submit(pull.home(), {op::Census{{{contents.version}}}, pull.deadline}).response;
  const Response answer = co_await asked;
  const std::string version =
      fmt::format("version {} of '{}'", contents.number, printable(contents.version.name));
  if (history_of(answer) != contents.history ||
      answer.as<result::Numbers>() == result::Numbers{op::Census::kLive}) {
    co_return owner_lost("an owner has restarted, and lost a part of {}; it must be published again", version)
        .at(missing.owner(), Outcome::kNotRun);
  }
  co_return expired(
      "{} has expired: its memory was needed for a newer one, or this client's lease ended; ask latest() "
      "again",
      version)
      .at(missing.owner(), Outcome::kNotRun);
}

Future<Tensors> finish_version_pull(VersionPull given, std::vector<Future<>> parts, Tensors pulled,
                                    std::vector<std::pair<Tensor, Tensor>> copies) {
  const VersionPull pull = std::move(given);  // so that the caller's release is the last
  const Future<> finished = when_all(parts);
  co_await finished;
  for (const Future<>& part : parts) {
    const Error* const error = part.error();
    if (error == nullptr) continue;
    if (error->code() != Code::kNotFound) throw *error;
    const Future<Error> explained = explain_missing_part(pull, *error);
    const Error cause = co_await explained;
    throw cause;
  }
  for (const auto& [to, from] : std::exchange(copies, {})) copy_into(to, from);
  co_return std::move(pulled);
}

}  // namespace

Future<Tensors> start_version_pull(std::shared_ptr<const Snapshot::Contents> contents,
                                   std::shared_ptr<Snapshot::Pin> pin, const PullOptions& options,
                                   const Selection& selection) {
  Requester& requester = pin->holder->requester();
  requester.require_open();
  VersionPull pull{std::move(contents), std::move(pin), requester.deadline(options.timeout)};
  PullPlan plan(*pull.contents, options, selection, requester.pool());
  for (const auto& [part, order] : plan.orders)
    pull.holder().router().await_room(pull.partition_of(part), pull.deadline);

  Call call;
  std::vector<Future<>> parts;
  for (auto& [part, order] : plan.orders) {
    const PartitionId partition = pull.partition_of(part);
    if (selection.since >= 0 && order.sink.gpu_bytes() == 0) {
      const Future<Response> asked = Router::add(call, partition, pull.request(part, order, selection.since));
      parts.push_back(take_changes(asked, pull, part, std::move(order)));
    } else {
      parts.push_back(
          take_whole(Router::add(call, partition, pull.request(part, std::move(order), std::nullopt))));
    }
  }
  if (!parts.empty()) std::move(call).submit(requester);
  return finish_version_pull(std::move(pull), std::move(parts), std::move(plan.pulled),
                             std::move(plan.copies));
}

}  // namespace tensorhold
