#include "storage/folder_writer.h"

#include <xxhash.h>

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

// The disk has this many files to work on while the next is made.
constexpr std::size_t kMostUnsynced = 4;

// A sync takes milliseconds however small the file, which would be minutes for 30,000 small objects. So the
// small files beyond the first few share one sync of the whole file system.
constexpr std::uint64_t kSmallFileBytes = std::uint64_t{1} << 20;
constexpr std::uint64_t kSmallFilesSyncedAlone = 64;

}  // namespace

// Gathers small pieces into fewer writes, and takes the checksum of all. Without a file it does only that.
class FolderWriter::SummedFile {
 public:
  explicit SummedFile(std::unique_ptr<Disk::File> file) : file_(std::move(file)) {
    if (!hash_) throw std::bad_alloc();
    XXH3_64bits_reset(hash_.get());
  }

  void append(std::span<const std::byte> bytes) {
    XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size());
    size_ += bytes.size();
    if (!file_) return;
    if (gathered_.size() + bytes.size() > kMostGathered) flush();
    if (bytes.size() > kMostGathered) return file_->append(bytes);
    gathered_.insert(gathered_.end(), bytes.begin(), bytes.end());
  }

  void append(const std::string& header, const Page& page) {
    append(std::as_bytes(std::span(header)));
    for (const auto& [name, tensor] : page) append({tensor.data(), tensor.bytes()});
  }

  std::uint64_t size() const { return size_; }
  std::uint64_t checksum() const { return XXH3_64bits_digest(hash_.get()); }

  // With all that was appended, and not synced.
  std::unique_ptr<Disk::File> release() {
    flush();
    return std::move(file_);
  }

 private:
  static constexpr std::size_t kMostGathered = std::size_t{128} << 10;

  void flush() {
    if (!gathered_.empty()) file_->append(gathered_);
    gathered_.clear();
  }

  std::unique_ptr<Disk::File> file_;
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash_{XXH3_createState(), XXH3_freeState};
  std::vector<std::byte> gathered_;
  std::uint64_t size_ = 0;
};

FolderWriter::FolderWriter(Disk& disk, std::string above, const std::string& name, const Seat& seat,
                           Heading heading, const Moment& moment)
    : disk_(disk),
      above_(std::move(above)),
      path_(above_ + "/" + name),
      aside_(path_ + std::string(kPartial)),
      heading_(std::move(heading)) {
  disk_.remove(aside_);
  disk_.make_folder(aside_);
  manifest_file_ = std::make_unique<SummedFile>(disk_.create(aside_ + "/" + kManifestFile));
  manifest_.emplace(seat, heading_, moment, [this](std::string_view text) {
    manifest_file_->append(std::as_bytes(std::span(text)));
  });
}

FolderWriter::~FolderWriter() = default;

void FolderWriter::add(Record record) {
  close_object();
  for (const SetSpec::Key& key : object_.emplace(StoredObject{std::move(record)}).record.spec.keys) {
    if (key.trainable) trained_keys_.insert(key.name);
  }
  finite_ = true;
  has_base_ = false;
}

std::string FolderWriter::next_file_name() const {
  return fmt::format("{:04}-{:06}.safetensors", objects_, object_.value().pages.size());
}

// A shared page is read first. Otherwise damage to it would pass into every later checkpoint unseen.
void FolderWriter::build_on(const Folder& older, Duration age) {
  const std::vector<StoredObject>& objects = older.manifest().objects;
  const auto base = std::ranges::find_if(objects, [this](const StoredObject& stored) {
    return stored.record.id.generation == object_.value().record.id.generation;
  });
  if (base == objects.end())
    throw not_found("'{}' lacks a table that it should have", printable(older.path()));
  for (PageFile file : base->pages) {
    if (file.has_counts) continue;
    older.read(file);
    const std::string source = older.path() + "/" + std::exchange(file.name, next_file_name());
    disk_.link(source, aside_ + "/" + file.name);
    file.older_by += age;
    object_->pages.push_back(std::move(file));
  }
  has_base_ = true;
}

void FolderWriter::share_pages_of(const Folder& older) {
  for (const StoredObject& stored : older_.emplace(older).manifest().objects) {
    for (const PageFile& file : stored.pages) older_pages_[{file.bytes, file.checksum}] = &file;
  }
}

// False if the page has to be written. `file` has its name and size.
bool FolderWriter::share(const Page& page, const std::string& header, PageFile& file) try {
  const auto next = older_pages_.lower_bound({file.bytes, 0});
  if (next == older_pages_.end() || next->first.first != file.bytes) return false;
  SummedFile trial(nullptr);
  trial.append(header, page);
  file.checksum = trial.checksum();
  const auto same = older_pages_.find({file.bytes, file.checksum});
  if (same == older_pages_.end()) return false;
  older_->read(*same->second);
  disk_.link(older_->path() + "/" + same->second->name, aside_ + "/" + file.name);
  return true;
} catch (const Error&) {
  return false;
}

std::uint64_t FolderWriter::add(const Page& page) {
  if (!object_) throw invalid_argument("a page came before its record");
  finite_ = finite_ && is_finite(page);
  // The widest elements first, so that all are aligned.
  Page sorted = page;
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  std::vector<TensorOutline> outlines;
  for (const auto& [name, tensor] : sorted) outlines.push_back({name, tensor.dtype(), tensor.shape()});
  const std::string header = safetensors_header(outlines);

  PageFile stored{.name = next_file_name(), .bytes = header.size(), .is_later = has_base_};
  for (const auto& [name, tensor] : sorted) {
    stored.bytes += tensor.bytes();
    stored.has_counts |= name == "pulls";
  }
  if (!share(sorted, header, stored)) {
    SummedFile file(disk_.create(aside_ + "/" + stored.name));
    file.append(header, sorted);
    stored.checksum = file.checksum();
    unsynced_.push_back(file.release());
    if (file.size() < kSmallFileBytes && ++small_files_ > kSmallFilesSyncedAlone) unsynced_.pop_back();
    sync_down_to(kMostUnsynced);
  }
  return object_->pages.emplace_back(std::move(stored)).bytes;
}

bool FolderWriter::is_finite(const Page& page) const {
  return std::ranges::all_of(page, [this](const auto& named) {
    const auto& [name, tensor] = named;
    const bool is_trained = (name == "weights" && object_->record.spec.optimizer) ||
                            (name.starts_with("weights/") &&
                             trained_keys_.contains(name.substr(name.find('/', name.find('/') + 1) + 1)));
    return !is_trained || all_finite(tensor, tensor.dtype());
  });
}

void FolderWriter::close_object() {
  if (!object_) return;
  manifest_.value().add(*object_);
  if (manifest_file_->size() > kLongestWholeFile) {
    throw resource_exhausted(
        "the manifest would take over {}, and none such is read; keep fewer objects or keys",
        human_bytes(kLongestWholeFile));
  }
  if (!finite_) heading_.not_finite.push_back(object_->record.id.name);
  ++objects_;
  bytes_ += object_->bytes();
  trained_keys_.clear();
  object_.reset();
}

void FolderWriter::seal() {
  close_object();
  std::ranges::sort(heading_.not_finite);
}

void FolderWriter::finish() {
  seal();
  manifest_.value().finish(heading_.not_finite);
  Disk::File& manifest = *unsynced_.emplace_back(manifest_file_->release());
  if (small_files_ > kSmallFilesSyncedAlone) manifest.sync_all();
  const std::string checksum = fmt::format("{:016x}\n", manifest_file_->checksum());
  unsynced_.emplace_back(disk_.create(aside_ + "/" + kManifestChecksumFile))
      ->append(std::as_bytes(std::span(checksum)));
  sync_down_to(0);
  disk_.sync_folder(aside_);
  disk_.rename(aside_, path_);
  disk_.sync_folder(above_);
}

void FolderWriter::sync_down_to(std::size_t files) {
  for (; unsynced_.size() > files; unsynced_.pop_front()) unsynced_.front()->sync();
}

}  // namespace tensorhold
