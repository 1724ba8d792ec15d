#include "services/journal/entry_codec.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <bit>
#include <concepts>
#include <ranges>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/memory_budget.h"
#include "tensor/copy.h"

namespace tensorhold {
namespace {

// --- The fields of each struct, in their stored order, for both directions ---

template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

// clang-format off
void fields(auto& io, Is<ObjectKey> auto& it) { io(it.name, it.generation); }
void fields(auto& io, Is<Pieces> auto& it) { io(it.id, it.count); }
void fields(auto& io, Is<KeyGroup> auto& it) { io(it.keys, it.settings); }
void fields(auto& io, Is<Lineage> auto& it) { io(it.history, it.start, it.rolled_back, it.marks_all); }
void fields(auto& io, Is<ClientInfo> auto& it) { io(it.lease, it.origin, it.term, it.holder, it.ttl); }
void fields(auto& io, Is<SessionWrite> auto& it) {
  io(it.origin, it.key, it.ttl, it.call, it.floor, it.answer, it.is_push, it.is_abandoned);
}
void fields(auto& io, Is<Entry> auto& it) { io(it.time, it.is_asked, it.write, it.changes); }
void fields(auto& io, Is<CallId> auto& it) { io(it.origin, it.number); }
void fields(auto& io, Is<StagedCall> auto& it) { io(it.id, it.action, it.groups, it.slices); }
void fields(auto& io, Is<SnapshotPin> auto& it) { io(it.origin, it.id, it.holder, it.ttl); }
void fields(auto& io, Is<PublishedVersion> auto& it) {
  io(it.id, it.number, it.highest, it.epoch, it.history, it.publisher, it.bytes, it.partitions);
}

void fields(auto& io, Is<change::Begin> auto& it) { io(it.lineage, it.is_loss, it.downtime); }
void fields(auto& io, Is<change::EndSession> auto& it) { io(it.origin, it.is_closed); }
void fields(auto& io, Is<change::PassBarrier> auto& it) { io(it.calls); }
void fields(auto& io, Is<change::Cut> auto& it) { io(it.id, it.cause, it.common, it.uneven); }
void fields(auto& io, Is<change::Install> auto& it) {
  io(it.record, it.time, it.from_storage, it.keeps_round, it.journaled);
}
void fields(auto& io, Is<change::Configure> auto& it) { io(it.changes, it.time); }
void fields(auto& io, Is<change::SetMetadata> auto& it) { io(it.metadata); }
void fields(auto& io, Is<change::Name> auto& it) { io(it.creator, it.is_table, it.incarnations); }
void fields(auto& io, Is<change::PublishKeys> auto& it) { io(it.number, it.publisher, it.rolled_back, it.journaled); }
void fields(auto& io, Is<change::PutParts> auto& it) { io(it.number, it.history, it.journaled); }
void fields(auto& io, Is<change::Publish> auto& it) { io(it.version, it.keep, it.rolled_back); }
void fields(auto& /*io*/, Is<change::RecallVersion> auto& /*it*/) { throw invalid_argument("no entry recalls a version"); }
void fields(auto& io, Is<change::PinVersion> auto& it) { io(it.version, it.pin); }
void fields(auto& io, Is<change::UnpinVersion> auto& it) { io(it.origin, it.pin); }
void fields(auto& io, Is<change::ExpireVersion> auto& it) { io(it.version); }
void fields(auto& io, Is<change::WriteSlices::Slice> auto& it) { io(it.index, it.values); }
void fields(auto& io, Is<change::WriteSlices> auto& it) { io(it.action, it.pushes, it.groups, it.staged, it.slices); }
void fields(auto& io, Is<change::JoinRounds> auto& it) { io(it.worker); }
void fields(auto& io, Is<change::CountPush> auto& it) { io(it.worker, it.groups, it.time); }
void fields(auto& io, Is<change::LeaveRounds> auto& it) { io(it.worker, it.how); }
void fields(auto& io, Is<change::ReturnToRounds> auto& it) { io(it.worker); }
void fields(auto& io, Is<change::UseRows> auto& it) { io(it.action, it.time, it.settings, it.made, it.ids, it.values); }
void fields(auto& io, Is<change::EraseRows> auto& it) { io(it.expired, it.evicted, it.removed); }
void fields(auto& io, Is<change::StartLog> auto& it) { io(it.id); }
void fields(auto& io, Is<change::Stage> auto& it) { io(it.call); }
void fields(auto& io, Is<change::Discard> auto& it) { io(it.call); }
void fields(auto& io, Is<change::ForgetDecisions> auto& it) { io(it.up_to); }
void fields(auto& io, Is<change::Advance> auto& it) { io(it.position, it.call, it.was_staged); }
// clang-format on

template <class T>
  requires std::is_empty_v<T>
void fields(auto& /*io*/, T& /*it*/) {}

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

static_assert(std::endian::native == std::endian::little);

// --- Writing ---

// An owner's thread may wait for the GPU here as it does for the disk, since neither needs such a thread.
Tensor on_host(const Tensor& tensor) {
  bool& may_wait = ThreadState::current().may_wait;
  const absl::Cleanup restore = [&may_wait, outer = std::exchange(may_wait, true)] { may_wait = outer; };
  return tensor.to(Device());
}

// In a parcel, a tensor of this many bytes is a piece of the payload by itself.
constexpr std::size_t kLeastPieceBytes = 1024;

class ParcelDraft {
 public:
  explicit ParcelDraft(BufferPool& pool) : pool_(pool) {}

  void write(std::span<const std::byte> bytes) { loose_.insert(loose_.end(), bytes.begin(), bytes.end()); }

  void add(const Tensor& tensor) {
    if (tensor.bytes() < kLeastPieceBytes) return write({tensor.data(), tensor.bytes()});
    end_piece();
    payload_.add(refers ? tensor : frozen_copy(tensor, tensor.dtype(), pool_));
  }

  Payload finish() {
    end_piece();
    return std::move(payload_);
  }

  bool refers = false;  // to tensors, which will not change

 private:
  void end_piece() {
    if (loose_.empty()) return;
    const Tensor piece(pool_.allocate(loose_.size()), 0, DType::kUInt8, {std::ssize(loose_)});
    std::ranges::copy(loose_, piece.mutable_data());
    piece.freeze();
    payload_.add(piece);
    loose_.clear();
  }

  BufferPool& pool_;
  std::vector<std::byte> loose_;
  Payload payload_;
};

template <class Draft>
class EntryWriter {
 public:
  explicit EntryWriter(Draft& draft) : draft_(draft) {}

  void operator()(const auto&... items) { (put(items), ...); }

 private:
  template <class T>
  void put(const T& item) {
    if constexpr (Plain<T>) {
      draft_.write(std::as_bytes(std::span(&item, 1)));
    } else if constexpr (std::ranges::sized_range<T>) {
      put(std::uint64_t{std::ranges::size(item)});
      if constexpr (Plain<std::ranges::range_value_t<T>>) {
        draft_.write(std::as_bytes(std::span(item)));
      } else {
        for (const auto& each : item) put(each);
      }
    } else {
      fields(*this, item);
    }
  }

  template <class T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }
  template <class A, class B>
  void put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  void put(const Change& change) {
    put(static_cast<std::uint8_t>(change.index()));
    std::visit(*this, change);
  }
  void put(const std::shared_ptr<const ClientInfo>& client) { put(*client); }
  void put(Duration duration) { put(duration.count()); }
  void put(Time time) { put(time.time_since_epoch()); }
  void put(const Record& record) { put(to_json(record)); }

  void put(const Tensor& tensor) {
    if (!tensor.device().is_host()) return put(on_host(tensor));
    if (!tensor.contiguous()) return put(tensor.clone());
    (*this)(std::string_view(name_of(tensor.dtype())), tensor.shape());
    if constexpr (std::same_as<Draft, ParcelDraft>) {
      draft_.add(tensor);
    } else {
      draft_.write({tensor.data(), tensor.bytes()});
    }
  }

  Draft& draft_;
};

// --- Reading ---

class ParcelBytes {
 public:
  explicit ParcelBytes(Tensor parcel) : parcel_(std::move(parcel)) {}

  std::uint64_t left() const { return parcel_.bytes() - offset_; }
  void read(std::span<std::byte> into) {
    std::copy_n(parcel_.data() + skip(into.size()), into.size(), into.begin());
  }

  Tensor piece(DType dtype, Shape shape) {
    align();
    const std::size_t start = skip(static_cast<std::size_t>(element_count(shape)) * size_of(dtype));
    align();
    return {parcel_.storage(), start, dtype, std::move(shape)};
  }

 private:
  std::size_t skip(std::size_t bytes) {
    if (bytes > left()) throw invalid_argument("it is too short");
    return std::exchange(offset_, offset_ + bytes);
  }
  void align() { skip(std::min<std::size_t>(left(), -offset_ % Payload::kAlignment)); }

  Tensor parcel_;
  std::size_t offset_ = 0;
};

template <class Bytes>
class EntryReader {
 public:
  explicit EntryReader(Bytes bytes) : bytes_(std::move(bytes)) {}

  void operator()(auto&... items) { (get(items), ...); }
  bool at_end() const { return bytes_.left() == 0; }

  template <class T>
  T take() {
    T item{};
    get(item);
    return item;
  }

 private:
  // So that a count cannot make the reader allocate much more than there is.
  std::uint64_t require_room_for(std::uint64_t count, std::size_t bytes_each) const {
    if (count > bytes_.left() / bytes_each) throw invalid_argument("it is too short");
    return count;
  }

  template <class T>
  void get(T& item) {
    if constexpr (Plain<T>) {
      bytes_.read(std::as_writable_bytes(std::span(&item, 1)));
    } else if constexpr (!std::ranges::range<T>) {
      fields(*this, item);
    } else if constexpr (Plain<std::ranges::range_value_t<T>>) {
      item.resize(require_room_for(take<std::uint64_t>(), sizeof item[0]));
      bytes_.read(std::as_writable_bytes(std::span(item)));
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto left = take<std::uint64_t>(); left > 0; --left) get(item[take<typename T::key_type>()]);
    } else {
      for (auto left = take<std::uint64_t>(); left > 0; --left) get(item.emplace_back());
    }
  }

  template <class T>
  void get(std::optional<T>& item) {
    if (take<bool>()) get(item.emplace());
  }
  template <class A, class B>
  void get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  void get(bool& flag) { flag = take<std::uint8_t>() != 0; }
  void get(std::shared_ptr<const ClientInfo>& client) {
    client = std::make_shared<ClientInfo>(take<ClientInfo>());
  }
  void get(Time& time) { time = Time(take<Duration>()); }
  void get(Record& record) { record = parse_record(take<std::string>()); }

  void get(Duration& duration) {
    constexpr std::int64_t kLargest = std::int64_t{1} << 60;  // so that no sum of a few overflows
    duration = Duration(std::clamp(take<std::int64_t>(), -kLargest, kLargest));
  }

  void get(Change& change) {
    const auto emplace = [&]<std::size_t... kIndex>(std::size_t index, std::index_sequence<kIndex...>) {
      return ((index == kIndex && (get(change.emplace<kIndex>()), true)) || ...);
    };
    if (!emplace(take<std::uint8_t>(), std::make_index_sequence<std::variant_size_v<Change>>())) {
      throw invalid_argument("it has an unknown kind of change");
    }
  }

  void get(Tensor& tensor) {
    const DType dtype = parse_dtype(take<std::string>());
    auto shape = take<Shape>();
    const std::uint64_t count =
        require_room_for(static_cast<std::uint64_t>(element_count(shape)), size_of(dtype));
    if constexpr (std::same_as<Bytes, ParcelBytes>) {
      if (count * size_of(dtype) >= kLeastPieceBytes) {
        tensor = bytes_.piece(dtype, std::move(shape));
        return;
      }
    }
    tensor = Tensor::empty(std::move(shape), dtype);
    bytes_.read({tensor.mutable_data(), tensor.bytes()});
  }

  Bytes bytes_;
};

void attach_pages(SegmentReader& reader, change::Install& install) {
  const SegmentReader::Bytes bytes = reader.bytes_of(install.journaled);
  SegmentReader::Bytes(bytes).skip();  // damage must show before any of the entry is applied
  install.pages = [bytes](const auto& take_page) {
    for (EntryReader pages(bytes); !pages.at_end();) {
      std::optional<BudgetScope> beside_the_limit(std::in_place, nullptr);
      const auto page = pages.template take<Page>();
      beside_the_limit.reset();
      take_page(page);
    }
  };
}

Page frozen_parts(Page parts) {
  for (const auto& [name, part] : parts) part.freeze();
  return parts;
}

}  // namespace

void write_entry(const Entry& entry, Journal::Draft& draft) { EntryWriter{draft}(entry); }

void write_page(const Page& page, Journal::Draft& draft) { EntryWriter{draft}(page); }

Entry read_entry(SegmentReader& reader, const SegmentReader::Entry& stored) {
  EntryReader bytes(reader.bytes_of(stored));
  std::optional<BudgetScope> beside_the_limit(std::in_place, nullptr);
  auto entry = bytes.take<Entry>();
  beside_the_limit.reset();
  if (!bytes.at_end()) throw invalid_argument("it is too long");
  entry.number = stored.number;
  for (auto& [object, change] : entry.changes) {
    if (auto* install = std::get_if<change::Install>(&change)) attach_pages(reader, *install);
    if (auto* put = std::get_if<change::PutParts>(&change))
      put->parts = frozen_parts(EntryReader(reader.bytes_of(put->journaled)).take<Page>());
    if (auto* keys = std::get_if<change::PublishKeys>(&change))
      keys->tensors = EntryReader(reader.bytes_of(keys->journaled)).take<Page>();
  }
  return entry;
}

Payload to_parcel(const Entry& entry, BufferPool& pool) {
  const BudgetScope beside_the_limit(nullptr);
  ParcelDraft draft(pool);
  EntryWriter write(draft);
  write(entry);
  draft.refers = true;
  for (const auto& [object, change] : entry.changes) {
    if (const auto* put = std::get_if<change::PutParts>(&change)) write(put->parts);
    if (const auto* install = std::get_if<change::Install>(&change)) {
      install->pages([&write](const Page& page) { write(true, page); });
      write(false);
    }
  }
  return draft.finish();
}

Payload to_parcel(const Page& page, BufferPool& pool) {
  const BudgetScope beside_the_limit(nullptr);
  ParcelDraft draft(pool);
  draft.refers = true;
  EntryWriter{draft}(page);
  return draft.finish();
}

Entry entry_in(const Tensor& parcel) {
  EntryReader bytes{ParcelBytes(parcel)};
  auto entry = bytes.take<Entry>();
  for (auto& [object, change] : entry.changes) {
    if (auto* put = std::get_if<change::PutParts>(&change)) put->parts = frozen_parts(bytes.take<Page>());
    if (auto* install = std::get_if<change::Install>(&change)) {
      std::vector<Page> pages;
      while (bytes.take<bool>()) pages.push_back(bytes.take<Page>());
      install->pages = [pages = std::move(pages)](const auto& take_page) {
        std::ranges::for_each(pages, take_page);
      };
    }
  }
  return entry;
}

Page page_in(const Tensor& parcel) { return EntryReader(ParcelBytes(parcel)).take<Page>(); }

}  // namespace tensorhold
