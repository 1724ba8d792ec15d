#include "archive/folder.h"

#include <xxhash.h>

#include <algorithm>

#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

constexpr const char* kManifest = "manifest.json";
constexpr const char* kManifestChecksum = "manifest.xxh3";

// The disk has this many files to work on while the next is made.
constexpr std::size_t kMostUnsynced = 4;

std::string checksum_line(std::string_view text) {
  return fmt::format("{:016x}\n", XXH3_64bits(text.data(), text.size()));
}

// Gives what `read` does, and has its errors name the file.
template <class F>
auto in_file(const std::string& path, F read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.code() == Code::kConflict) throw conflict("'{}': {}", printable(path), error.what());
    if (error.code() != Code::kInvalidArgument) throw;
    throw invalid_argument("'{}' is damaged: {}", printable(path), error.what());
  }
}

}  // namespace

FolderWriter::FolderWriter(Disk& disk, std::string above, const std::string& name, Seat seat, Heading heading)
    : disk_(disk),
      above_(std::move(above)),
      path_(above_ + "/" + name),
      aside_(path_ + std::string(kPartial)),
      manifest_{std::move(seat), std::move(heading)} {
  disk_.remove(aside_);
  disk_.make_folder(aside_);
}

void FolderWriter::add(Record record) { manifest_.objects.push_back({std::move(record)}); }

std::uint64_t FolderWriter::add(const Page& page) {
  if (manifest_.objects.empty()) throw invalid_argument("a page came before its record");
  // The widest elements first, so that all are aligned.
  Page sorted = page;
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  std::vector<TensorOutline> outlines;
  for (const auto& [name, tensor] : sorted) outlines.push_back({name, tensor.dtype(), tensor.shape()});
  const std::string header = safetensors_header(outlines);

  std::vector<PageFile>& pages = manifest_.objects.back().pages;
  PageFile written{fmt::format("{:04}-{:06}.safetensors", manifest_.objects.size() - 1, pages.size())};
  Disk::File& file = *unsynced_.emplace_back(disk_.create(aside_ + "/" + written.name));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  if (!hash) throw std::bad_alloc();
  XXH3_64bits_reset(hash.get());
  const auto append = [&](std::span<const std::byte> bytes) {
    XXH3_64bits_update(hash.get(), bytes.data(), bytes.size());
    file.append(bytes);
    written.bytes += bytes.size();
  };
  append(std::as_bytes(std::span(header)));
  for (const auto& [name, tensor] : sorted) append({tensor.data(), tensor.bytes()});
  written.checksum = XXH3_64bits_digest(hash.get());
  sync_down_to(kMostUnsynced);
  return pages.emplace_back(std::move(written)).bytes;
}

const Manifest& FolderWriter::finish() {
  const std::string text = to_json(manifest_);
  if (text.size() > kLongestWholeFile) {
    throw resource_exhausted(
        "the manifest would take {}, and none over {} is read; keep fewer objects or keys",
        human_bytes(text.size()), human_bytes(kLongestWholeFile));
  }
  for (const auto& [name, content] : {std::pair(kManifest, text), {kManifestChecksum, checksum_line(text)}}) {
    unsynced_.emplace_back(disk_.create(aside_ + "/" + name))->append(std::as_bytes(std::span(content)));
  }
  sync_down_to(0);
  disk_.sync_folder(aside_);
  disk_.rename(aside_, path_);
  disk_.sync_folder(above_);
  return manifest_;
}

void FolderWriter::sync_down_to(std::size_t files) {
  for (; unsynced_.size() > files; unsynced_.pop_front()) unsynced_.front()->sync();
}

Folder::Folder(Disk& disk, std::string path) : disk_(disk), path_(std::move(path)) {
  const std::string file = path_ + "/" + kManifest;
  manifest_ = in_file(file, [&] {
    const std::string text = read_whole(disk_, file);
    require_known_format(text);  // first, since another format may have another kind of checksum
    if (read_whole(disk_, path_ + "/" + kManifestChecksum) != checksum_line(text)) {
      throw invalid_argument("its checksum is not the one in {}", kManifestChecksum);
    }
    return parse_manifest(text);
  });
}

bool Folder::is_at(Disk& disk, const std::string& path) {
  return has_entry(disk, path, kManifest) || has_entry(disk, path, kManifestChecksum);
}

Page Folder::read(const PageFile& file) const {
  const std::string path = path_ + "/" + file.name;
  return in_file(path, [&] {
    if (const std::uint64_t size = disk_.size_of(path); size != file.bytes) {
      throw invalid_argument("it has {} bytes, and was written with {}", size, file.bytes);
    }
    const BudgetScope beside_the_limit(nullptr);  // or a full owner could not start again
    const std::shared_ptr<Storage> bytes = Storage::allocate(file.bytes);
    disk_.read(path, {bytes->data(), bytes->size()});
    if (XXH3_64bits(bytes->data(), bytes->size()) != file.checksum) {
      throw invalid_argument("its checksum is not the one in the manifest");
    }
    bytes->freeze();
    return read_safetensors(bytes);
  });
}

void Folder::verify(const BytesDone& done) const {
  for (const StoredObject& object : manifest_.objects) {
    for (const PageFile& file : object.pages) {
      read(file);
      if (done) done(file.bytes);
    }
  }
}

bool is_damage(const Error& error) {
  const Code code = error.code();
  return code == Code::kInvalidArgument || code == Code::kNotFound || code == Code::kUnavailable;
}

}  // namespace tensorhold
