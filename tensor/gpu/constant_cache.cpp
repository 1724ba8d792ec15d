#include "tensor/gpu/constant_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "tensor/gpu/gpu.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

std::span<const std::byte> bytes_of(const Tensor& tensor) { return {tensor.data(), tensor.bytes()}; }

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && std::ranges::equal(bytes_of(a), bytes_of(b));
}

}  // namespace

std::uint64_t ConstantCache::xxhash(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

Tensor ConstantCache::get(const Tensor& constant) {
  if (constant.bytes() > kMaxEntryBytes) return upload(constant);
  const Tensor host = constant.contiguous() ? constant : constant.clone();
  const std::uint64_t key = hash_(bytes_of(host));
  if (const std::lock_guard lock(mutex_); auto known = find(key, host)) {
    ++hits_;
    return std::move(*known);
  }

  // Uploading may take long, so it holds no lock, and another thread may be first with the same tensor.
  Entry entry{key, host.clone(), upload(host)};
  Tensor uploaded = entry.uploaded;
  const std::lock_guard lock(mutex_);
  if (!find(key, host)) insert(std::move(entry));
  return uploaded;
}

Tensor ConstantCache::upload(const Tensor& host) {
  ++misses_;
  return host.to(device_).snapshot();
}

std::optional<Tensor> ConstantCache::find(std::uint64_t key, const Tensor& host) {
  for (auto [candidate, end] = by_key_.equal_range(key); candidate != end; ++candidate) {
    if (!same(candidate->second->host, host)) continue;
    entries_.splice(entries_.begin(), entries_, candidate->second);
    return entries_.front().uploaded;
  }
  return std::nullopt;
}

void ConstantCache::insert(Entry entry) {
  bytes_ += entry.host.bytes();
  entries_.push_front(std::move(entry));
  by_key_.emplace(entries_.front().key, entries_.begin());
  while (entries_.size() > kMaxEntries || bytes_ > kMaxBytes) erase(std::prev(entries_.end()));
}

void ConstantCache::erase(std::list<Entry>::iterator entry) {
  const auto [begin, end] = by_key_.equal_range(entry->key);
  by_key_.erase(std::find_if(begin, end, [&](const auto& indexed) { return indexed.second == entry; }));
  bytes_ -= entry->host.bytes();
  entries_.erase(entry);
}

Tensor constant_on(Device device, const Tensor& constant) {
  if (!constant.device().is_host()) {
    throw invalid_argument("a constant must be on the host, not on '{}'; move it with to()",
                           constant.device().to_string());
  }
  if (device.is_host()) return Tensor(constant).snapshot();
  Tensor uploaded = Gpu::of(device).constants().get(constant);
  order_after(Stream::current(device), uploaded);
  return uploaded;
}

}  // namespace tensorhold
