#include "services/checkpoint/loader.h"

#include <algorithm>

#include "client/set_spec.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/ordering.h"

namespace tensorhold {

Loader::Loader(HostPtr host, Record record) : host_(std::move(host)), start_(host_->now()) {
  const SetSpec& spec = record.spec;
  const std::string& name = record.id.name;
  check_spec(spec, host_->map);
  const std::vector<MemberIndex> owners = owners_of(name, spec, host_->map);
  const bool stays_whole = record.is_publication || spec.has_workers();
  if (std::ranges::count(owners, host_->self) == 0 || (stays_whole && owners.size() > 1) ||
      (record.committed && host_->map.home_of(name) != host_->self)) {
    throw invalid_argument("this part of '{}' belongs to another owner", printable(name));
  }
  try {
    require_served(spec.device, host_->gpus);
  } catch (const Error& missing) {
    throw conflict("'{}' is kept on a GPU, and {}", printable(name), missing.what());
  }
  if (spec.table) {
    loaded_.shard = std::make_shared<Shard>(name, spec, host_->self, host_->map.size());
  } else {
    loaded_.part = std::make_shared<Part>(spec, host_->self, record.version);
  }
  loaded_.record = std::move(record);
}

void Loader::add(const Page& page) {
  if (loaded_.shard) {
    const RowPage rows = RowPage::from(page);
    host_->require_own_ids(rows.ids.values<std::int64_t>());
    return loaded_.shard->load(rows, start_);
  }
  const PoolStreams streams;
  for (Run& run : runs_of(page)) {
    if (!loaded_.record.round) run.sum.reset();
    loaded_.part->load(run, *host_->pool);
  }
}

Loaded Loader::finish() {
  const PoolStreams streams;
  if (loaded_.shard) loaded_.shard->finish_loading(loaded_.record.version, start_);
  if (loaded_.part) loaded_.part->finish_loading();
  return std::move(loaded_);
}

Loaded load_stored(const HostPtr& host, const Folder& folder, const StoredObject& stored, bool with_round) {
  Record record = stored.record;
  if (!with_round) record.round.reset();
  Loader loader(host, std::move(record));
  for (const PageFile& file : stored.pages) loader.add(folder.read(file));
  return loader.finish();
}

}  // namespace tensorhold
