// Reading checkpoints for another copy, and taking them from one.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "services/checkpoint/checkpoints.h"

namespace tensorhold {

Future<Checkpoints::Files> Checkpoints::files_of(std::uint64_t number) {
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<Files> listed =
      on_disk([number](DataDirectory& directory) { return directory.files_of(number); });
  const Future<> over = completion_of(listed);
  co_await on(host_->loop, over);
  review();
  co_return listed.get();
}

// A finished folder never changes, so reading it needs no permit. If it is removed meanwhile, that fails.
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

void Checkpoints::note_removed(std::uint64_t id) {
  if (std::ranges::count(removed_, id) > 0) return;
  if (removed_.size() == 2 * kMaxTagged) removed_.erase(removed_.begin());
  removed_.push_back(id);
}

Future<> Checkpoints::remove_too(std::vector<std::uint64_t> ids) {
  if (!enabled()) throw in_memory();
  for (const std::uint64_t id : ids) note_removed(id);
  const auto is_removed = [this](const Entry& entry) {
    return !entry.heading.tag.empty() && std::ranges::count(removed_, entry.heading.id) > 0;
  };
  if (std::ranges::none_of(entries_, is_removed)) co_return;
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<std::uint64_t> removed = remove_if(is_removed);
  co_await on(host_->loop, removed);
  review();
}

Future<> Checkpoints::begin_folder(std::uint64_t delivery) {
  if (!enabled()) throw in_memory();
  return on_disk([delivery](DataDirectory& directory) { directory.begin_receiving(delivery); });
}

Future<> Checkpoints::receive_file(std::uint64_t delivery, std::string name, std::uint64_t offset,
                                   Tensor bytes) {
  if (!enabled()) throw in_memory();
  return on_disk(
      [delivery, name = std::move(name), offset, bytes = std::move(bytes)](DataDirectory& directory) {
        directory.receive_file(delivery, name, offset, {bytes.data(), bytes.bytes()});
      });
}

// One that has come damaged is left out, or it would keep this copy out of its chain.
Future<> Checkpoints::receive_folder(std::uint64_t delivery) {
  if (!enabled()) throw in_memory();
  std::optional<Permit> permit(queue_.join());
  co_await on(host_->loop, permit->ready());
  const Future<> kept = on_disk([delivery](DataDirectory& directory) { directory.keep_received(delivery); });
  try {
    co_await on(host_->loop, kept);
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    log_(LogLevel::kError, fmt::format("another copy's checkpoint is damaged: {}", error.what()));
  }
  review();
  permit.reset();
  const Future<> removed = remove_too({});  // if that was asked for while it was on its way
  co_await on(host_->loop, removed);
}

}  // namespace tensorhold
