#include "services/checkpoint/capture.h"

#include <algorithm>

#include "core/async/coroutine.h"
#include "protocol/specs/set_spec.h"
#include "rref/holder/holder.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

// Replaces the runs' tensors by host copies, which are whole once the futures that it gives are. It calls the
// GPU's driver, so it is for a worker.
std::vector<Future<>> bring_to_host(std::vector<Run>& runs) {
  const PoolStreams streams;
  std::vector<Future<>> landing;
  for (Run& run : runs) {
    Run::for_each_tensor(run, [&landing](Tensor& tensor) {
      const Download copy = download(tensor, 0, tensor.size(), tensor.dtype(), kPageBytes);
      landing.insert(landing.end(), copy.chunks.begin(), copy.chunks.end());
      tensor = copy.host;
    });
  }
  return landing;
}

// A table's pages are copies, and do not count against the limit. So they are small where that is.
std::size_t row_page_bytes(const Host& host) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return budget ? std::min<std::uint64_t>(host.page_bytes, budget->limit() / 64) : host.page_bytes;
}

bool is_short_of(std::uint64_t bytes) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return bytes > 0 && budget && !budget->has_room_for_request(bytes);
}

}  // namespace

Capture::Capture(Partition& partition, const std::vector<std::string>& names, bool with_rounds,
                 Duration patience)
    : host_(partition.host()),
      partition_(partition),
      directory_(partition.directory()),
      with_rounds_(with_rounds),
      first_patience_(patience) {
  const auto wanted = [&names](const std::string& name) {
    return names.empty() || std::ranges::binary_search(names, name);
  };
  for (const auto& [id, shard] : partition.shards().entries()) {
    if (wanted(id.name)) shards_to_come_.push_back(id);
  }
  for (const auto& [name, entry] : directory_.entries()) {
    if (std::holds_alternative<Directory::Published>(entry.state) && wanted(name))
      publications_to_come_.push_back(name);
  }
}

Future<Capture::Item> Capture::next() {
  const std::shared_ptr<Capture> alive = shared_from_this();
  stalled_at_ = kNever;
  while (ready_.empty()) {
    Future<> step = ready_future();
    if (reading_) {
      Turn turn = partition_.scheduler().take(*reading_->shard);
      const bool is_set = reading_->set != nullptr;
      co_await turn;
      step = is_set ? take_slices(std::move(turn)) : take_rows(std::move(turn));
    } else if (version_) {
      take_keys(*version_);
    } else if (!shards_to_come_.empty()) {
      ObjectKey id = std::move(shards_to_come_.front());
      shards_to_come_.pop_front();
      step = begin_shard(std::move(id));
    } else if (!publications_to_come_.empty()) {
      begin_publication(publications_to_come_.front());
      publications_to_come_.pop_front();
    } else {
      co_return Item();
    }
    co_await on(host_->loop, step);
  }

  Item item = std::move(ready_.front());
  ready_.pop_front();
  if (auto* page = std::get_if<Page>(&item); page != nullptr && long_turn_) {
    const BudgetScope beside_the_limit(nullptr);
    for (auto& [name, tensor] : *page) tensor = tensor.clone();  // so that the pins end with the turn
    if (ready_.empty()) long_turn_.reset();
  }
  constexpr int kMostDoublings = 16;
  if (!with_rounds_)
    stalled_at_ = after(host_->now(), first_patience_ * (1 << std::min(retakes_, kMostDoublings)));
  co_return item;
}

void Capture::on_tick(Time now) {
  if (now < stalled_at_) return;
  stalled_at_ = after(now, first_patience_);
  if (reading_ && !ready_.empty() && (long_turn_ || is_short_of(reading_->pinned_bytes))) {
    reading_->pages_let_go = std::exchange(ready_, {}).size();
    reading_->next_slice = reading_->first_pinned;
    long_turn_.reset();
  } else if (version_ && is_short_of(version_->bytes)) {
    const Directory::Published* const current = published_as(version_->name);
    if (current != nullptr && current->version == version_->number) return;
    publications_to_come_.push_front(version_->name);
    retract();
  }
}

void Capture::retract() {
  reading_.reset();
  version_.reset();
  ready_.clear();
  ready_.emplace_back(Retraction());
  ++retakes_;
}

void Capture::end_object() {
  reading_.reset();
  version_.reset();
  retakes_ = 0;
}

// --- Sets and tables ---

Future<> Capture::begin_shard(ObjectKey id) {
  const auto found = partition_.shards().entries().find(id);
  if (found == partition_.shards().entries().end()) co_return;
  const ShardPtr shard = found->second;
  Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  if (!shard->ready()) co_return;

  Record record{.id = shard->key,
                .spec = shard->spec(),
                .creator = shard->provenance.creator,
                .version = shard->usage().version,
                .memory_bytes = shard->usage().total_bytes(),
                .rolled_back = shard->provenance.rolled_back,
                .home_history = shard->provenance.home_history,
                .in_use = shard->provenance.in_use};
  if (with_rounds_ && shard->rounds) record.round = shard->rounds->save();
  if (shard->table) record.row_quota = shard->table->status().uneven_quota;
  if (host_->map.partitions().home_of(id.name) == partition_.id()) {
    const auto named = directory_.entries().find(id.name);
    if (named == directory_.entries().end() || named->second.generation != id.generation) co_return;
    const auto* committed = std::get_if<Directory::Committed>(&named->second.state);
    if (committed == nullptr) co_return;
    record.committed = committed->incarnations;
  }
  // Rows do not age while an owner that has halted writes them.
  reading_ = Reading{shard, shard->set, shard->table, record.version, with_rounds_ ? began_ : host_->now()};
  ready_.emplace_back(std::move(record));

  // In the same turn, so that a small object is of one moment altogether.
  const Future<> taken = shard->set ? take_slices(std::move(turn)) : take_rows(std::move(turn));
  co_await on(host_->loop, taken);
}

bool Capture::must_retake(const Reading& reading) const {
  const SetShard& set = *reading.set;
  if (reading.pages_let_go > 0 && set.changes() != reading.changes_when_pinned) return true;
  // A grace or a lease may run out, and so close a round, even while all pushes are paused. Then it happens
  // only once.
  const std::optional<Rounds>& rounds = reading.shard->rounds;
  return retakes_ == 0 && rounds && rounds->synchronous() && rounds->gradients() == 0 &&
         set.version() == reading.version + 1 && reading.next_slice < set.spec().slices.size();
}

Future<> Capture::take_slices(Turn turn) {
  std::optional<Turn> held(std::move(turn));
  Reading& reading = reading_.value();
  if (must_retake(reading)) {
    shards_to_come_.push_front(reading.shard->key);
    retract();
    co_return;
  }
  reading.first_pinned = reading.next_slice;
  reading.changes_when_pinned = reading.set->changes();
  reading.pinned_bytes = 0;
  std::vector<Run> runs = reading.set->pin(reading.next_slice, host_->page_bytes, with_rounds_);
  std::vector<Future<>> landing;
  if (reading.set->spec().device.is_host()) {
    for (const Run& run : runs) reading.pinned_bytes += run.bytes();
  } else {
    const auto moved = std::make_shared<std::vector<Run>>(std::move(runs));
    const auto enqueued = run_on(*host_->workers, [moved] { return bring_to_host(*moved); });
    landing = co_await on(host_->loop, enqueued);
    runs = std::move(*moved);
  }
  // Twice, since the push that makes the copy has a payload too.
  if (!with_rounds_ && is_short_of(2 * reading.pinned_bytes)) long_turn_.emplace(std::move(*held));
  held.reset();

  for (const Future<>& chunk : landing) co_await on(host_->loop, chunk);
  std::vector<Page> pages = pages_of(runs, host_->page_bytes);
  const std::size_t due = reading.pages_let_go > 0 ? std::exchange(reading.pages_let_go, 0) : pages.size();
  for (Page& page : std::span(pages).last(due)) ready_.emplace_back(std::move(page));
  if (runs.empty()) end_object();
}

Future<> Capture::take_rows(Turn turn) {
  const Turn held = std::move(turn);
  Reading& reading = reading_.value();
  const auto take = [table = reading.table, pool = pool_, place = reading.next_place,
                     share = reading.next_counts, began = reading.began, bytes = row_page_bytes(*host_)] {
    const BudgetScope beside_the_limit(nullptr);  // or a full owner could not be saved
    if (!place) return TableShard::Scanned{table->admission_counts(share)};
    return table->scan(*place, bytes, began, *pool, began);
  };
  const Future<TableShard::Scanned> taken = run_on(*host_->workers, take);
  const TableShard::Scanned scanned = co_await on(host_->loop, taken);
  if (scanned.rows.ids.size() > 0) ready_.emplace_back(scanned.rows.page());
  const bool were_counts = !std::exchange(reading.next_place, scanned.next);
  if (were_counts && ++reading.next_counts == TableShard::kCountPages) end_object();
}

// --- Publications ---

const Directory::Published* Capture::published_as(const std::string& name) const {
  const auto named = directory_.entries().find(name);
  return named != directory_.entries().end() ? std::get_if<Directory::Published>(&named->second.state)
                                             : nullptr;
}

void Capture::begin_publication(const std::string& name) {
  const Directory::Published* const published = published_as(name);
  if (published == nullptr) return;
  const Directory::Entry& named = directory_.entries().at(name);
  ready_.emplace_back(Record{.id = {name},
                             .spec = whole_at(partition_.id(), published->keys),
                             .is_publication = true,
                             .creator = named.creator,
                             .version = static_cast<std::uint64_t>(published->version),
                             .memory_bytes = published->bytes,
                             .rolled_back = named.rolled_back,
                             .committed = std::vector<Incarnation>()});
  version_ = Version{name, published->version, published->bytes, published->tensors};
}

void Capture::take_keys(Version& version) {
  const Dict& tensors = version.tensors->as<Dict>();
  std::vector<Run> runs;
  for (std::size_t taken = 0; version.next_key < tensors.size(); ++version.next_key) {
    const auto& [key, value] = tensors[version.next_key];
    const auto& tensor = value.as<Tensor>();
    taken += tensor.bytes() + kBytesPerRun;
    if (taken > host_->page_bytes && !runs.empty()) break;
    if (tensor.size() > 0) runs.push_back({key, 0, elements_of(tensor, 0, tensor.size())});
  }
  for (Page& page : pages_of(runs, host_->page_bytes)) ready_.emplace_back(std::move(page));
  if (runs.empty()) end_object();
}

}  // namespace tensorhold
