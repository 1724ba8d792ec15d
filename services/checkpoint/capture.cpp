#include "services/checkpoint/capture.h"

#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "protocol/specs/set_spec.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

constexpr Duration kMemoryLookPeriod = std::chrono::milliseconds(20);
constexpr std::uint32_t kMostDoublings = 16;

// A table's pages are copies, and do not count against the limit. So they are small where that is.
std::size_t row_page_bytes(std::size_t most) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return budget ? std::min<std::uint64_t>(most, budget->limit() / 64) : most;
}

bool is_short_of(std::uint64_t bytes) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return bytes > 0 && budget && !budget->has_room_for_request(bytes);
}

// kOwnerLost would have the caller make another cut.
void require_sound(const HostedShard& shard) try { shard.require_in_step(); } catch (const Error& error) {
  throw conflict("{}", error.what());
}

// A client can change what it has lent, while the page is summed and written.
std::deque<Page> take_staged_pages(OrderState& order) {
  const BudgetScope beside_the_limit(nullptr);
  std::deque<Page> pages;
  for (std::size_t place = 0; place < order.staged.size(); ++place) {
    StagedPage staged{place, std::exchange(order.staged[place].slices, {})};
    for (auto& [index, values] : staged.slices) {
      if (values.storage() && values.storage()->borrowed()) values = values.clone();
    }
    if (!staged.slices.empty()) pages.push_back(staged.page());
  }
  return pages;
}

}  // namespace

// --- The cut ---

Capture::Capture(Partition& partition, const Scheduler::Turns& turns, const Config& config)
    : host_(partition.host()),
      partition_(partition),
      patience_(config.patience * (1 << std::min(config.attempt, kMostDoublings))),
      page_bytes_(std::min(config.page_bytes, host_->page_bytes)),
      stalled_at_(config.is_queued ? host_->now() : kNever),
      next_look_(host_->now() + kMemoryLookPeriod) {
  const auto wanted = [&config](const std::string& name) {
    return config.names.empty() || std::ranges::binary_search(config.names, name);
  };
  for (const auto& [id, shard] : partition.shards().entries()) {
    if (shard->ready() && wanted(id.name)) add_shard(shard, turns.at(shard.get()), config);
  }
  for (const auto& [version, share] : partition.parts().entries()) {
    if (wanted(version.name)) add_version(version, share, config);
  }
  // First what keeps requests waiting, and then what costs most to keep.
  std::ranges::stable_sort(sources_, {},
                           [](const SourcePtr& source) { return std::pair(!source->turn, !!source->table); });
}

void Capture::add_shard(const ShardPtr& shard, std::shared_ptr<Turn> turn, const Config& config) {
  const bool is_backup = config.is_backup();
  if (config.insists) require_sound(*shard);
  Object object{shard->record()};
  Record& record = object.record;
  if (host_->map.partitions().home_of(record.id.name) == partition_.id()) {
    const auto& names = partition_.directory().entries();
    const auto named = names.find(record.id.name);
    const bool is_named = named != names.end() && named->second.generation == record.id.generation;
    const auto* committed = is_named ? std::get_if<Directory::Committed>(&named->second.state) : nullptr;
    if (committed == nullptr && is_backup) return;
    if (committed != nullptr) record.committed = committed->incarnations;
  }
  if (is_backup) record.round.reset();
  if (is_backup) record.changes.reset();
  if (is_backup && record.order) record.order = OrderState{record.position()};

  Source& source = *sources_.emplace_back(std::make_shared<Source>(Source{.shard = shard}));
  if (record.order) source.pages = take_staged_pages(*record.order);
  if (shard->table) {
    source.table = shard->table;
    source.rows = shard->table->snapshot(partition_.now(), row_page_bytes(page_bytes_),
                                         is_backup ? TableShard::Detail::kState : TableShard::Detail::kLog,
                                         config.names.empty() ? config.cut : 0, config.is_kept);
    object.base = source.rows->base;
    object.base_age = source.rows->base_age;
  } else {
    std::uint32_t first_slice = 0;
    std::ranges::move(shard->set->pin(first_slice, ~std::size_t{0}, !is_backup),
                      std::back_inserter(source.runs));
    std::uint64_t bytes = 0;
    for (const Run& run : source.runs) bytes += run.bytes();
    largest_set_ = std::max(largest_set_, bytes);
    // The push that makes a copy has a payload too.
    const bool has_room = !is_short_of(pinned_bytes_ + bytes + largest_set_);
    const bool is_on_host = record.spec.device.is_host();
    if (has_room) pinned_bytes_ += source.pinned_bytes = bytes;
    if (!has_room || !is_on_host) source.turn = std::move(turn);  // a GPU's slices are written in place
    if (has_room && !is_on_host) source.landed = bring_to_host(sources_.back(), source.runs.size(), true);
  }
  source.object = std::move(object);
}

void Capture::add_version(const ObjectKey& key, const PartStore::Share& share, const Config& config) {
  const Directory& directory = partition_.directory();
  const PublishedVersion* const version = directory.ledger().find(key);
  const bool is_current = version != nullptr && version == directory.ledger().current(key.name);
  if (config.is_backup() && !is_current && host_->map.partitions().home_of(key.name) == partition_.id())
    return;

  Source& source = *sources_.emplace_back(std::make_shared<Source>(Source{.pinned_bytes = share.bytes}));
  pinned_bytes_ += share.bytes;
  std::vector<SetSpec::Key> keys;
  for (const auto& [id, part] : share.parts) {
    keys.push_back({name_of_part(id), part.shape(), DType::kUInt8});
    source.runs.push_back({keys.back().name, 0, part});
  }
  Record record{.id = key,
                .spec = whole_at(partition_.id(), std::move(keys)),
                .is_publication = true,
                .version = static_cast<std::uint64_t>(share.number),
                .memory_bytes = share.bytes,
                .home_history = share.history};
  if (version != nullptr) {
    record.published = *version;
    record.creator = version->publisher;
    if (config.is_backup()) record.published->pins.clear();
  }
  if (is_current) {
    record.committed.emplace();
    record.rolled_back = directory.entries().at(key.name).rolled_back;
  }
  source.object = Object{std::move(record)};
}

// --- Reading ---

Future<Capture::Item> Capture::next() {
  const std::shared_ptr<Capture> alive = shared_from_this();
  stalled_at_ = kNever;
  Item item;
  while (!sources_.empty() && std::holds_alternative<std::monostate>(item)) {
    const SourcePtr source = sources_.front();
    if (source->object) {
      item = *std::exchange(source->object, std::nullopt);
    } else if (!source->pages.empty()) {
      item = std::move(source->pages.front());
      source->pages.pop_front();
    } else if (source->rows || !source->runs.empty()) {
      const Future<> taken = source->rows ? take_rows(source) : take_runs(source);
      co_await on(host_->loop, taken);
    } else {
      pinned_bytes_ -= source->pinned_bytes;
      sources_.pop_front();
    }
    if (auto* page = std::get_if<Page>(&item); page != nullptr && source->turn && !source->table) {
      const BudgetScope beside_the_limit(nullptr);
      for (auto& [name, tensor] : *page) tensor = tensor.clone();  // so that the pins end with the turn
      if (source->pages.empty() && source->runs.empty()) source->turn.reset();
    }
  }
  if (is_abandoned_) throw stale("its pages were taken so slowly that they held up training");
  stalled_at_ = after(host_->now(), patience_);
  co_return item;
}

// Replaces the tensors of the first runs by host copies.
Future<> Capture::bring_to_host(SourcePtr source, std::size_t runs, bool ends_turn) {
  const HostPtr host = host_;
  const auto enqueue = [source, runs] {
    const PoolStreams streams;
    std::vector<Future<>> landing;
    for (std::size_t i = 0; i < runs; ++i) {
      Run::for_each_tensor(source->runs[i], [&landing](Tensor& tensor) {
        if (tensor.device().is_host()) return;
        const Download copy = download(tensor, 0, tensor.size(), tensor.dtype(), kPageBytes);
        landing.insert(landing.end(), copy.chunks.begin(), copy.chunks.end());
        tensor = copy.host;
      });
    }
    return landing;
  };
  const Future<std::vector<Future<>>> enqueued = run_on(*host->workers, enqueue);
  const std::vector<Future<>> landing = co_await on(host->loop, enqueued);
  if (ends_turn) source->turn.reset();
  for (const Future<>& chunk : landing) co_await on(host->loop, chunk);
}

Future<> Capture::take_runs(SourcePtr source) {
  co_await on(host_->loop, source->landed);
  std::size_t count = 0;
  for (std::size_t bytes = 0; count < source->runs.size(); ++count) {
    bytes += source->runs[count].bytes() + kBytesPerRun;
    if (bytes > page_bytes_ && count > 0) break;
  }
  if (!source->runs.front().weights.device().is_host()) {
    const Future<> landed = bring_to_host(source, count, false);
    co_await on(host_->loop, landed);
  }
  const auto end = source->runs.begin() + static_cast<std::ptrdiff_t>(count);
  std::ranges::move(pages_of({source->runs.begin(), end}, page_bytes_), std::back_inserter(source->pages));
  source->runs.erase(source->runs.begin(), end);
}

Future<> Capture::take_rows(SourcePtr source) {
  const std::shared_ptr<Turn> turn =
      source->turn ? source->turn : std::make_shared<Turn>(partition_.scheduler().take(*source->shard));
  const Turn& granted = *turn;
  co_await granted;
  const Future<> advanced =
      run_on(*host_->workers, [table = source->table, rows = source->rows] { table->advance(*rows); });
  co_await on(host_->loop, advanced);
  if (std::optional<Page> page = source->rows->take_page()) {
    source->pages.push_back(std::move(*page));
  } else if (source->rows->unsaved.count() == 0) {
    source->rows.reset();
    host_->free_elsewhere(std::exchange(source->table, nullptr));
  }
  if (!source->rows || !source->rows->has_page()) source->turn.reset();
}

// --- Making room ---

void Capture::on_tick(Time now) {
  if (now < next_look_) return;
  next_look_ = now + kMemoryLookPeriod;
  hold_growing_tables();
  if (now < stalled_at_ || !is_in_the_way()) return;
  is_abandoned_ = true;
  next_look_ = kNever;
  sources_.clear();
}

void Capture::hold_growing_tables() {
  std::uint64_t aside = 0;
  for (const SourcePtr& source : sources_) aside += source->rows ? source->rows->aside_bytes() : 0;
  if (aside <= 2 * row_page_bytes(page_bytes_) || !is_short_of(aside)) return;
  for (const SourcePtr& source : sources_) {
    if (source->rows && !source->turn && source->rows->aside_bytes() > 0)
      source->turn = std::make_shared<Turn>(partition_.scheduler().take(*source->shard));
  }
}

bool Capture::is_in_the_way() const {
  return is_short_of(pinned_bytes_) ||
         std::ranges::any_of(sources_, [](const SourcePtr& source) { return !!source->turn; });
}

}  // namespace tensorhold
