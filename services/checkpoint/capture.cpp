#include "services/checkpoint/capture.h"

#include <algorithm>

#include "client/set_spec.h"
#include "core/coroutine.h"
#include "rref/holder.h"
#include "tensor/ordering.h"
#include "tensor/staging.h"

namespace tensorhold {
namespace {

// Replaces the run's tensors by host copies, which are whole once the futures added to `landing` are.
void bring_to_host(Run& run, std::vector<Future<>>& landing) {
  const PoolStreams streams;
  Run::for_each_tensor(run, [&landing](Tensor& tensor) {
    const Download copy = download(tensor, 0, tensor.size(), tensor.dtype(), kPageBytes);
    landing.insert(landing.end(), copy.chunks.begin(), copy.chunks.end());
    tensor = copy.host;
  });
}

// A table's pages are copies, and do not count against the limit. So they are small where that is.
std::size_t row_page_bytes() {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return budget ? std::min<std::uint64_t>(kPageBytes, budget->limit() / 64) : kPageBytes;
}

}  // namespace

Capture::Capture(HostPtr host, const PartStore& parts, const Directory& directory,
                 const std::vector<std::string>& names, bool with_rounds)
    : host_(std::move(host)), parts_(parts), directory_(directory), with_rounds_(with_rounds) {
  const auto wanted = [&names](const std::string& name) {
    return names.empty() || std::ranges::binary_search(names, name);
  };
  for (const auto& [id, entry] : parts.entries()) {
    if (wanted(id.name)) parts_to_come_.push_back(id);
  }
  for (const auto& [name, entry] : directory.entries()) {
    if (std::holds_alternative<Directory::Published>(entry.state) && wanted(name))
      publications_to_come_.push_back(name);
  }
}

Future<Capture::Item> Capture::next() {
  const std::shared_ptr<Capture> alive = shared_from_this();
  while (ready_.empty()) {
    Future<> step = ready_future();
    if (part_ || shard_) {
      Turn turn = entry_->line.join();
      co_await on(host_->loop, turn.ready());
      step = part_ ? take_slices(std::move(turn)) : take_rows(std::move(turn));
    } else if (!parts_to_come_.empty()) {
      step = begin_part(std::move(parts_to_come_.front()));
      parts_to_come_.pop_front();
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
  co_return item;
}

Future<> Capture::begin_part(SetId id) {
  if (!parts_.entries().contains(id)) co_return;
  entry_ = parts_.entries().at(id);
  Turn turn = entry_->line.join();
  co_await on(host_->loop, turn.ready());
  if (!entry_->ready() || !parts_.entries().contains(id)) co_return;

  Record record{.id = {id.name, id.generation},
                .spec = entry_->spec(),
                .creator = entry_->creator,
                .version = entry_->usage().version,
                .memory_bytes = entry_->usage().total_bytes(),
                .rolled_back = entry_->rolled_back,
                .home_history = entry_->home_history,
                .in_use = entry_->in_use};
  if (with_rounds_ && entry_->rounds) record.round = entry_->rounds->save();
  if (host_->map.home_of(id.name) == host_->self) {
    const auto named = directory_.entries().find(id.name);
    if (named == directory_.entries().end() || named->second.generation != id.generation) co_return;
    const auto* committed = std::get_if<Directory::Committed>(&named->second.state);
    if (committed == nullptr) co_return;
    record.committed = committed->incarnations;
  }
  ready_.emplace_back(std::move(record));

  part_ = entry_->part;
  shard_ = entry_->shard;
  next_slice_ = 0;
  next_place_ = 0;
  next_counts_ = 0;
  began_ = host_->now();
  // In the same turn, so that a small object is of one moment altogether.
  const Future<> taken = part_ ? take_slices(std::move(turn)) : take_rows(std::move(turn));
  co_await on(host_->loop, taken);
}

void Capture::begin_publication(const std::string& name) {
  const auto named = directory_.entries().find(name);
  if (named == directory_.entries().end()) return;
  const auto* published = std::get_if<Directory::Published>(&named->second.state);
  if (published == nullptr) return;
  ready_.emplace_back(Record{.id = {name},
                             .spec = whole_at(host_->self, published->keys),
                             .is_publication = true,
                             .creator = named->second.creator,
                             .version = static_cast<std::uint64_t>(published->version),
                             .memory_bytes = published->bytes,
                             .rolled_back = named->second.rolled_back,
                             .committed = std::vector<Incarnation>()});
  std::vector<Run> runs;
  for (const auto& [key, value] : published->ref.fork()->local().value().get().as<Dict>()) {
    const auto& tensor = value.as<Tensor>();
    if (tensor.size() > 0) runs.push_back({key, 0, elements_of(tensor, 0, tensor.size())});
  }
  for (Page& page : pages_of(runs)) ready_.emplace_back(std::move(page));
}

Future<> Capture::take_slices(Turn turn) {
  std::optional<Turn> held(std::move(turn));
  std::vector<Run> runs = part_->pin(next_slice_, kPageBytes, with_rounds_);
  std::vector<Future<>> landing;
  std::uint64_t bytes = 0;
  for (Run& run : runs) {
    bytes += run.bytes();
    if (!part_->spec().device.is_host()) bring_to_host(run, landing);
  }
  // Twice, since the push that makes the copy has a payload too.
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  if (bytes > 0 && landing.empty() && !with_rounds_ && budget && !budget->has_room_for_request(2 * bytes)) {
    long_turn_.emplace(std::move(*held));
  }
  held.reset();
  if (runs.empty()) part_.reset();

  for (const Future<>& chunk : landing) co_await on(host_->loop, chunk);
  for (Page& page : pages_of(runs)) ready_.emplace_back(std::move(page));
}

Future<> Capture::take_rows(Turn turn) {
  const Turn held = std::move(turn);
  const auto take = [host = host_, shard = shard_, pool = pool_, place = next_place_, share = next_counts_,
                     began = began_, bytes = row_page_bytes()] {
    const BudgetScope beside_the_limit(nullptr);  // or a full owner could not be saved
    if (!place) return Shard::Scanned{shard->admission_counts(share)};
    return shard->scan(*place, bytes, host->now(), *pool, began);
  };
  const Future<Shard::Scanned> taken = run_on(*host_->workers, take);
  const Shard::Scanned scanned = co_await on(host_->loop, taken);
  if (scanned.rows.ids.size() > 0) ready_.emplace_back(scanned.rows.page());
  if (!next_place_ && ++next_counts_ == Shard::kCountPages) shard_.reset();
  next_place_ = scanned.next;
}

}  // namespace tensorhold
