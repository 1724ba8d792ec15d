#include "client/admin/staged_import.h"

#include <algorithm>

#include "client/catalog/named.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/table_spec.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

using ImportStep = op::Import::Action;

constexpr std::uint64_t kBytesPerTimeout = std::uint64_t{16} << 20;

Duration times(Duration timeout, std::int64_t count) {
  return timeout > kForever / count ? kForever : timeout * count;
}

op::Import& body_of(Submission& request) { return std::get<op::Import>(request.operation); }

}  // namespace

Duration time_for_bytes(std::uint64_t bytes, Duration timeout) {
  return times(timeout, static_cast<std::int64_t>(bytes / kBytesPerTimeout + 1));
}

StagedImport::StagedImport(std::shared_ptr<Holder> holder, ObjectKey id, SetSpec spec, Duration timeout)
    : holder_(std::move(holder)),
      id_(std::move(id)),
      spec_(std::move(spec)),
      timeout_(timeout),
      partitions_(partitions_of(id_.name, spec_, holder_->map())) {
  for (std::uint32_t index = 0; index < spec_.slices.size(); ++index) {
    slices_[spec_.keys[spec_.slices[index].key].name].push_back(index);
  }
}

StagedImport StagedImport::into(const Handle& object, Duration timeout) {
  StagedImport staged(object.holder, object.id, object.spec, timeout);
  for (const PartitionId partition : staged.partitions_)
    staged.incarnations_[partition] = object.id_for(partition).incarnation;
  staged.send_to_all(ImportStep::kOverwrite, timeout);
  return staged;
}

StagedImport StagedImport::into_new_table(const Client& client, const std::string& name,
                                          const TableOptions& options, Duration timeout) {
  check_name("a table's name", name);
  const std::shared_ptr<Holder>& holder = state_of(client)->holder;
  Requester& requester = holder->requester();
  SetSpec spec = plan_table(name, options, holder->map());

  const op::Open open{name, true, true};
  Response claim = requester.run([&] {
    return holder->router()
        .submit(holder->map().partitions().home_of(name), {open, requester.deadline(options.timeout)})
        .response;
  });
  const auto* generation = std::get_if<result::Number>(&claim.result);
  if (generation == nullptr) throw conflict("someone else has just created '{}'", printable(name));

  StagedImport staged(holder, {name, *generation}, std::move(spec), timeout);
  staged.claim_ = std::move(claim);
  staged.send_to_all(ImportStep::kCreate, timeout);
  return staged;
}

void StagedImport::add(const Tensors& values) {
  std::uint64_t bytes = 0;
  for (const auto& [key, tensor] : values) bytes += tensor.bytes();
  const auto batches = static_cast<std::int64_t>(bytes / kBytesPerTimeout + 1);
  batches_ += batches;
  settle();

  std::map<PartitionId, Submission> requests;
  for (const auto& [key, tensor] : values) {
    for (const std::uint32_t index : slices_[key]) {
      const SetSpec::Slice& slice = spec_.slices[index];
      if (!requests.contains(slice.partition)) {
        requests.emplace(slice.partition, request(ImportStep::kStage, times(timeout_, batches)));
      }
      Submission& share = requests.at(slice.partition);
      body_of(share).slices.push_back(index);
      share.payload.add(tensor, slice.first, slice.count, spec_.keys[slice.key].stored());
    }
  }
  send(std::move(requests));
}

void StagedImport::add(const Tensor& ids, const Tensor& rows) {
  const ClusterMap& map = holder_->map();
  const std::int64_t dim = spec_.table.value().dim;
  const std::span given = ids.values<std::int64_t>();
  std::vector<std::vector<std::int64_t>> places(map.partitions().size());  // by partition
  for (std::int64_t place = 0; place < ids.size(); ++place) {
    places[map.partitions().partition_of_row(given[place])].push_back(place);
  }

  std::vector<RowBatch> shares;
  for (const std::vector<std::int64_t>& own : places) {
    const RowBatch& share = shares.emplace_back(
        RowBatch{Tensor::empty({std::ssize(own)}, DType::kInt64), Tensor::empty({std::ssize(own), dim})});
    std::int64_t* id = share.ids.mutable_values<std::int64_t>().data();
    std::byte* row = share.rows.mutable_data();
    for (const std::int64_t place : own) {
      *id++ = given[place];
      read_elements(rows, place * dim, dim, DType::kFloat32, row);
      row += dim * sizeof(float);
    }
  }
  ++batches_;
  settle();  // the batch before has travelled while this one was dealt

  std::map<PartitionId, Submission> requests;
  for (const PartitionId partition : partitions_) {
    if (shares[partition].ids.size() == 0) continue;
    Submission& share = requests.emplace(partition, request(ImportStep::kStage, timeout_)).first->second;
    body_of(share).rows = shares[partition].ids.size();
    share.payload.add(shares[partition].ids);
    share.payload.add(shares[partition].rows);
  }
  send(std::move(requests));
}

void StagedImport::remove(std::span<const std::int64_t> ids) {
  constexpr std::size_t kIdsPerRequest = std::size_t{1} << 18;
  for (std::size_t first = 0; first < ids.size(); first += kIdsPerRequest) {
    std::map<PartitionId, std::vector<std::int64_t>> shares;
    for (const std::int64_t id : ids.subspan(first, std::min(kIdsPerRequest, ids.size() - first)))
      shares[holder_->map().partitions().partition_of_row(id)].push_back(id);
    ++batches_;
    settle();
    std::map<PartitionId, Submission> requests;
    for (const auto& [partition, own] : shares) {
      Submission& share = requests.emplace(partition, request(ImportStep::kStage, timeout_)).first->second;
      body_of(share).removed = std::ssize(own);
      share.payload.add(Tensor::of(own));
    }
    send(std::move(requests));
  }
}

std::vector<std::string> StagedImport::marks() {
  settle();
  std::vector<std::string> marks;
  for (std::size_t i = 0; i < sent_.size(); ++i) {
    const auto& nodes = sent_.response(i).get().as<WireValue>();
    const auto* const mark = nodes.empty() ? nullptr : std::get_if<std::string>(&nodes.front());
    if (mark == nullptr) throw conflict("the owner's reply is of the wrong kind");
    marks.push_back(*mark);
  }
  return marks;
}

bool StagedImport::all_have(const std::string& mark) {
  return std::ranges::all_of(marks(), [&mark](const std::string& found) { return found == mark; });
}

void StagedImport::check() {
  send_to_all(ImportStep::kCheck, time_for_all());
  settle();
}

void StagedImport::commit(Metadata metadata) {
  spec_.metadata = std::move(metadata);
  if (claim_) return commit_new_table();
  send_to_all(ImportStep::kApply, time_for_all());
  if (spec_.table) return settle();
  sent_.end_together(*holder_);
  holder_->requester().run([this] { return sent_.finished(); });
  sent_.check_as_one(holder_->map(), holder_->map().partitions().home_of(id_.name), false);
}

void StagedImport::commit_new_table() {
  Requester& requester = holder_->requester();
  const Shards strays =
      requester.run([&] { return list_shards(*holder_, id_.name, requester.deadline(timeout_)); });
  bool may_be_committed = false;
  try {
    send_to_all(ImportStep::kApply, time_for_all());
    settle();
    may_be_committed = true;
    requester.run([&] { return tensorhold::commit(*holder_, id_, sent_, requester.deadline(timeout_)); });
  } catch (const Error& error) {
    if (may_be_committed && error.outcome() != Outcome::kNotRun) throw;
    Shards own;
    for (const PartitionId partition : partitions_) own.emplace_back(partition, id_.generation);
    tidy(*holder_, id_.name, own).get();
    throw Error(error.code(), error.what()).at(error.owner(), Outcome::kNotRun);
  }

  // A shard that has served a request knows that it was committed, and is not taken for a stray if the home
  // loses the name.
  const op::Rows use{op::Rows::Action::kPeek, {{id_}}};
  Scatter used;
  for (const PartitionId partition : partitions_)
    used.send(*holder_, partition, {use, requester.deadline(timeout_)});
  used.finished().get();
  tidy(*holder_, id_.name, strays).get();
}

Submission StagedImport::request(ImportStep action, Duration timeout) const {
  op::Import step{action, id_};
  if (action == ImportStep::kApply) step.spec.metadata = spec_.metadata;
  if (action == ImportStep::kCreate) {
    step.spec = spec_;
    step.home_history = claim_.value().history;
  }
  return {std::move(step), holder_->requester().deadline(timeout)};
}

void StagedImport::send(std::map<PartitionId, Submission> requests) {
  sent_ = Scatter(*holder_, std::move(requests));
}

void StagedImport::send_to_all(ImportStep action, Duration timeout) {
  settle();
  std::map<PartitionId, Submission> requests;
  for (const PartitionId partition : partitions_) {
    body_of(requests.emplace(partition, request(action, timeout)).first->second).set.incarnation =
        incarnations_[partition];
  }
  send(std::move(requests));
}

void StagedImport::settle() {
  holder_->requester().run([this] { return sent_.finished(); });
  sent_.check(holder_->map());
}

Duration StagedImport::time_for_all() const { return times(timeout_, batches_ + 1); }

}  // namespace tensorhold
