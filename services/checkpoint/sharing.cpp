// Reading tagged checkpoints for another copy, and taking them from one.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "services/checkpoint/checkpoints.h"

namespace tensorhold {

// A finished folder never changes, so reading it needs no permit. If it is removed meanwhile, that fails.
Future<Checkpoints::Files> Checkpoints::files_of(std::uint64_t number) {
  return on_disk([number](const DataDirectory& directory) { return directory.files_of(number); });
}

Future<Tensor> Checkpoints::read_file(std::uint64_t number, std::string name, std::uint64_t offset,
                                      std::size_t bytes) {
  return on_disk([number, name = std::move(name), offset, bytes](const DataDirectory& directory) {
    const BudgetScope beside_the_limit(nullptr);
    Tensor read = Tensor::empty({static_cast<std::int64_t>(bytes)}, DType::kUInt8);
    directory.read_file(number, name, offset, {read.mutable_data(), bytes});
    read.freeze();
    return read;
  });
}

Future<result::Numbers> Checkpoints::keep_tagged(std::vector<std::uint64_t> ids) {
  if (!enabled()) throw in_memory();
  const auto is_surplus = [&ids](const Entry& entry) {
    return !entry.heading.tag.empty() && std::ranges::count(ids, entry.heading.id) == 0;
  };
  if (std::ranges::any_of(entries_, is_surplus)) {
    const Permit permit = queue_.join();
    co_await on(host_->loop, permit.ready());
    const Future<std::uint64_t> removed = remove_if(is_surplus);
    co_await on(host_->loop, removed);
    review();
  }
  for (const Entry& entry : entries_) std::erase(ids, entry.heading.id);
  if (ids.empty()) co_return ids;
  const Future<> cleared = on_disk([](DataDirectory& directory) { directory.drop_received(); });
  co_await on(host_->loop, cleared);
  co_return ids;
}

Future<> Checkpoints::receive_file(std::string name, std::uint64_t offset, Tensor bytes) {
  if (!enabled()) throw in_memory();
  return on_disk([name = std::move(name), offset, bytes = std::move(bytes)](DataDirectory& directory) {
    directory.receive_file(name, offset, {bytes.data(), bytes.bytes()});
  });
}

// One that the sender's disk has damaged is left out, or it would keep this copy out of its chain.
Future<> Checkpoints::receive_folder() {
  if (!enabled()) throw in_memory();
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<> kept = on_disk([](DataDirectory& directory) { directory.keep_received(); });
  try {
    co_await on(host_->loop, kept);
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    log_(LogLevel::kError, fmt::format("another copy's tagged checkpoint is damaged: {}", error.what()));
  }
  review();
}

}  // namespace tensorhold
