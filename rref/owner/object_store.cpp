#include "rref/owner/object_store.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "rref/value/leaves.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

constexpr Duration kTickLength = std::chrono::milliseconds(100);
constexpr std::size_t kMaxCompactBytes = 256;

// One byte each for dtype and rank, then the extents, then the elements.
std::string compact(const Tensor& tensor) {
  const std::size_t shape_bytes = tensor.shape().size() * sizeof(std::int64_t);
  std::string bytes(2 + shape_bytes + tensor.bytes(), '\0');
  bytes[0] = static_cast<char>(tensor.dtype());
  bytes[1] = static_cast<char>(tensor.shape().size());
  if (shape_bytes > 0) std::memcpy(&bytes[2], tensor.shape().data(), shape_bytes);
  std::memcpy(&bytes[2 + shape_bytes], tensor.data(), tensor.bytes());
  return bytes;
}

Tensor expand(const std::string& bytes) {
  Shape shape(static_cast<unsigned char>(bytes[1]));
  const std::size_t shape_bytes = shape.size() * sizeof(std::int64_t);
  if (shape_bytes > 0) std::memcpy(shape.data(), &bytes[2], shape_bytes);
  Tensor tensor = Tensor::empty(std::move(shape), static_cast<DType>(bytes[0]));
  std::memcpy(tensor.mutable_data(), &bytes[2 + shape_bytes], tensor.bytes());
  tensor.freeze();
  return tensor;
}

const Tensor* small_tensor_in(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  const bool small = tensor != nullptr && tensor->size() > 0 && tensor->bytes() <= kMaxCompactBytes;
  return small && tensor->contiguous() && tensor->device().is_host() ? tensor : nullptr;
}

// With what malloc adds to each block.
std::uint64_t block_of(std::size_t bytes) { return bytes > 0 ? bytes + 24 : 0; }

std::uint64_t heap_bytes_of(const std::string& text) {
  return text.capacity() > std::string().capacity() ? block_of(text.capacity()) : 0;
}

std::uint64_t heap_bytes_of(const Value& value) {
  if (const auto* text = value.get_if<std::string>()) return heap_bytes_of(*text);
  if (const auto* blob = value.get_if<Bytes>()) return heap_bytes_of(blob->data);
  if (const auto* tensor = value.get_if<Tensor>()) {
    const bool counted = !tensor->device().is_host() || tensor->storage()->budgeted;
    return block_of(tensor->shape().size() * sizeof(std::int64_t)) + (counted ? 0 : tensor->bytes());
  }
  std::uint64_t bytes = 0;
  if (const auto* dict = value.get_if<Dict>()) {
    bytes = block_of(dict->capacity() * sizeof(Dict::value_type));
    for (const auto& [key, item] : *dict) bytes += heap_bytes_of(key) + heap_bytes_of(item);
  }
  if (const auto* mapping = value.get_if<Mapping>()) {
    bytes = block_of(mapping->entries.capacity() * sizeof(mapping->entries.front()));
    for (const auto& [key, item] : mapping->entries) {
      const auto* text = std::get_if<std::string>(&key);
      bytes += (text != nullptr ? heap_bytes_of(*text) : 0) + heap_bytes_of(item);
    }
  }
  const auto* tuple = value.get_if<Tuple>();
  if (const List* list = tuple != nullptr ? &tuple->items : value.get_if<List>()) {
    bytes = block_of(list->capacity() * sizeof(Value));
    for (const Value& item : *list) bytes += heap_bytes_of(item);
  }
  return bytes;
}

}  // namespace

std::uint64_t unbudgeted_bytes_of(const Value& value) {
  if (const Tensor* small = small_tensor_in(value)) return small->bytes();
  return block_of(sizeof(detail::FutureState<Value>)) + heap_bytes_of(value);
}

Tick ObjectStore::tick(Time now) const { return static_cast<Tick>((now - start_) / kTickLength); }

Duration ObjectStore::since(Tick then, Time now) const { return (tick(now) - then) * kTickLength; }

Object* ObjectStore::find(const ObjectId& id) const {
  const auto found = objects_.find(id);
  return found != objects_.end() ? found->second.get() : nullptr;
}

Object& ObjectStore::add(const ObjectId& id, Time now) {
  auto object =
      std::make_unique<Object>(Object{.id = id, .used = tick(now), .content = unfinished_[id].future()});
  count_idle(*object, 1);
  return *objects_.emplace(id, std::move(object)).first->second;
}

void ObjectStore::remove(Object& object, TableEffects& out) {
  const ObjectId id = object.id;
  if (auto waiting = unfinished_.extract(id)) {
    out.completions.emplace_back(std::move(waiting.mapped()),
                                 expired("the object {} was freed before it was finished", id.to_string()));
  }
  uncount_bytes(object);
  if (auto* value = std::get_if<Future<Value>>(&object.content)) out.freed.push_back(std::move(*value));
  count_idle(object, -1);
  hosted_.erase(id);
  objects_.erase(id);
}

void ObjectStore::finish(const ObjectId& id, ValueOrError result, TableEffects& out) {
  auto waiting = unfinished_.extract(id);
  if (!waiting) {
    // The value goes to the effects even so, so that the driver destroys it outside the store.
    out.completions.emplace_back(Promise<Value>(), std::move(result));
    return;
  }
  if (const auto* value = std::get_if<Value>(&result)) {
    Object& object = *find(id);
    object.bytes = bytes_of(*value);
    bytes_ += object.bytes;
    object.gpu_bytes = gpu_bytes_of(*value);
    gpu_bytes_ += object.gpu_bytes;
    object.unbudgeted_bytes = unbudgeted_bytes_of(*value);
    unbudgeted_bytes_ += object.unbudgeted_bytes;
    if (const Tensor* small = small_tensor_in(*value)) object.content = compact(*small);
    if (value->get_if<Hosted>() != nullptr) hosted_.insert(id);
  }
  out.completions.emplace_back(std::move(waiting.mapped()), std::move(result));
}

void ObjectStore::reopen(Object& object, TableEffects& out) {
  if (unfinished_.contains(object.id)) return;
  out.freed.push_back(value_of(object));
  uncount_bytes(object);
  object.content = unfinished_[object.id].future();
}

void ObjectStore::replace(Object& object, Hosted value, TableEffects& out) {
  out.freed.push_back(value_of(object));
  object.content = ready_future<Value>(std::move(value));
  hosted_.insert(object.id);
}

void ObjectStore::resize(Object& object, std::uint64_t bytes) {
  bytes = std::max(bytes, object.gpu_bytes);
  bytes_ += bytes - std::exchange(object.bytes, bytes);
}

std::vector<const Object*> ObjectStore::hosted_after(const ObjectId& id, std::size_t count) const {
  std::vector<const Object*> found;
  for (auto next = hosted_.upper_bound(id); next != hosted_.end() && found.size() < count; ++next)
    found.push_back(find(*next));
  return found;
}

Future<Value> ObjectStore::value_of(const Object& object) {
  const auto* bytes = std::get_if<std::string>(&object.content);
  return bytes != nullptr ? ready_future<Value>(expand(*bytes)) : std::get<Future<Value>>(object.content);
}

std::string ObjectStore::type_of(const Object& object) {
  const auto* value = std::get_if<Future<Value>>(&object.content);
  if (value == nullptr) return "Tensor";
  if (!value->done()) return "(unfinished)";
  return value->error() != nullptr ? "(failed)" : value->get().type_name();
}

void ObjectStore::touch(Object& object, Time now) {
  if (object.used == tick(now)) return;
  count_idle(object, -1);
  object.used = tick(now);
  count_idle(object, 1);
}

void ObjectStore::count_name(Object& object, int change) {
  count_idle(object, -1);
  object.names += change;
  count_idle(object, 1);
}

void ObjectStore::count_idle(const Object& object, int change) {
  if (object.names > 0) return;
  const auto count = unnamed_by_last_use_.try_emplace(object.used).first;
  count->second += change;
  if (count->second == 0) unnamed_by_last_use_.erase(count);
}

void ObjectStore::uncount_bytes(Object& object) {
  unbudgeted_bytes_ -= std::exchange(object.unbudgeted_bytes, 0);
  bytes_ -= std::exchange(object.bytes, 0);
  gpu_bytes_ -= std::exchange(object.gpu_bytes, 0);
}

bool ObjectStore::is_suspect(const Object& object, Duration leak_after, Time now) const {
  return object.names == 0 && since(object.used, now) > leak_after;
}

std::uint64_t ObjectStore::suspects(Duration leak_after, Time now) const {
  std::int64_t count = 0;
  for (const auto& [used, objects] : unnamed_by_last_use_) {
    if (since(used, now) <= leak_after) break;
    count += objects;
  }
  return static_cast<std::uint64_t>(count);
}

}  // namespace tensorhold
