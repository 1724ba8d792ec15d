#include "services/partition/loader.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

Page tensors_of(const SetShard& publication) {
  std::uint32_t first_slice = 0;
  std::map<std::string, Tensor> whole;
  for (Run& run : publication.pin(first_slice, ~std::size_t{0}, false)) whole.emplace(run.key, run.weights);
  Page tensors;
  for (const SetSpec::Key& key : publication.spec().keys) {
    const auto found = whole.find(key.name);
    const Tensor tensor =
        found != whole.end() ? found->second.reshaped(key.shape) : Tensor::empty(key.shape, key.dtype);
    tensor.freeze();
    tensors.emplace_back(key.name, tensor);
  }
  return tensors;
}

}  // namespace

Loader::Loader(HostPtr host, PartitionId partition, Record record, Time now, Past past)
    : host_(std::move(host)), partition_(partition), start_(now) {
  const SetSpec& spec = record.spec;
  const std::string& name = record.id.name;
  record.is_publication ? check_spec(spec, host_->map) : host_->require_own_shard(partition, name, spec);
  const auto is_whole_key = [&](const SetSpec::Slice& slice) {
    return slice.partition == partition && slice.count == element_count(spec.keys[slice.key].shape);
  };
  if (record.is_publication && !std::ranges::all_of(spec.slices, is_whole_key)) {
    throw invalid_argument("the parts of the publication '{}' are cut, or another owner's", printable(name));
  }
  try {
    require_served(spec.device, host_->gpus);
  } catch (const Error& missing) {
    throw conflict("'{}' is kept on a GPU, and {}", printable(name), missing.what());
  }
  if (spec.table) {
    loaded_.table = std::make_shared<TableShard>(spec, partition, host_->map.partitions().size());
    loaded_.table->set_uneven_quota(record.row_quota);
    if (past == Past::kOther) record.changes.reset();
    if (record.changes) loaded_.table->start_log(std::make_unique<ChangeLog>(*record.changes, 0));
  } else {
    loaded_.set = std::make_shared<SetShard>(spec, partition, record.version);
  }
  loaded_.record = std::move(record);
}

void Loader::add(const Page& page, const PageFile& stored) {
  if (StagedPage::is_one(page)) {
    StagedPage staged = StagedPage::from(page);
    std::optional<OrderState>& order = loaded_.record.order;
    if (order && staged.place < order->staged.size())
      order->staged[staged.place].slices = std::move(staged.slices);
    return;
  }
  if (loaded_.table && stored.is_later && is_of_removed_rows(page)) {
    return loaded_.table->load_removals(page[0].second.clone().values<std::int64_t>());
  }
  if (loaded_.table) {
    const RowPage rows = RowPage::from(page);
    host_->require_own_ids(partition_, rows.ids.values<std::int64_t>());
    return loaded_.table->load(rows, start_ - stored.older_by, stored.is_later);
  }
  const PoolStreams streams;
  for (Run& run : runs_of(page)) {
    if (!loaded_.record.round) run.sum.reset();
    loaded_.set->load(run);
  }
}

Loaded Loader::finish() {
  const PoolStreams streams;
  if (loaded_.table) loaded_.table->finish_loading(loaded_.record.version, start_);
  if (loaded_.set) loaded_.set->finish_loading();
  if (loaded_.record.is_publication) loaded_.tensors = tensors_of(*std::exchange(loaded_.set, nullptr));
  return std::move(loaded_);
}

Loaded load_stored(const HostPtr& host, const Folder& folder, const StoredObject& stored, Time now,
                   bool with_round, Loader::Past past) {
  Record record = stored.record;
  if (!with_round) record.round.reset();
  if (!with_round) record.order.reset();
  Loader loader(host, folder.manifest().seat.member, std::move(record), now, past);
  for (const PageFile& file : stored.pages) loader.add(folder.read(file), file);
  return loader.finish();
}

void for_each_page(const Loaded& loaded, Time now, const Host& host,
                   const std::function<void(const Page&)>& visit) {
  if (loaded.set) {
    std::uint32_t first_slice = 0;
    for (const Page& page : pages_of(loaded.set->pin(first_slice, ~std::size_t{0}, true), host.page_bytes))
      visit(page);
    return;
  }
  const auto add = [&visit](const RowPage& rows) {
    if (rows.ids.size() > 0) visit(rows.page());
  };
  BufferPool pool;
  for (std::optional<std::uint64_t> cursor = 0; cursor;) {
    const TableShard::Scanned scanned =
        loaded.table->scan(*cursor, host.page_bytes, now, pool, TableShard::Detail::kLog);
    add(scanned.rows);
    cursor = scanned.next;
  }
  for (std::size_t share = 0; share < TableShard::kCountPages; ++share)
    add(loaded.table->admission_counts(share));
  std::ranges::for_each(loaded.table->removals_after(0, host.page_bytes), add);
}

}  // namespace tensorhold
