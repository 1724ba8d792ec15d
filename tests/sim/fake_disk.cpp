#include "sim/fake_disk.h"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::sim {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string name_in(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

class FakeDisk::OpenFile final : public File {
 public:
  OpenFile(FakeDisk& disk, NodePtr node) : disk_(disk), node_(std::move(node)) {}

  void append(std::span<const std::byte> bytes) override {
    disk_.spend_change();
    node_->bytes.append(reinterpret_cast<const char*>(bytes.data()),
                        disk_.full ? bytes.size() / 2 : bytes.size());
    if (disk_.full) throw DiskFull("No space left on device");
  }

  void truncate(std::uint64_t bytes) override {
    disk_.spend_change();
    node_->bytes.resize(bytes);
    node_->synced_bytes = std::min<std::size_t>(node_->synced_bytes, bytes);
  }

  void sync_so_far() override { sync(); }

  void sync() override {
    disk_.spend_change();
    node_->synced_bytes = node_->bytes.size();
  }

  void sync_all() override {
    disk_.spend_change();
    sync_files_in(*disk_.root_);
  }

 private:
  FakeDisk& disk_;
  NodePtr node_;
};

class FakeDisk::MappedFile final : public Mapping {
 public:
  MappedFile(FakeDisk& disk, NodePtr node) : disk_(disk), node_(std::move(node)) {
    if (!node_->synced_words) node_->synced_words = node_->bytes;
  }

  void store(std::size_t index, std::uint64_t word) override {
    if (disk_.changes_left != 0U) std::memcpy(&node_->bytes.at(index * sizeof word), &word, sizeof word);
  }

  void sync() override {
    disk_.spend_change();
    node_->synced_words = node_->bytes;
  }

 private:
  FakeDisk& disk_;
  NodePtr node_;
};

FakeDisk::NodePtr FakeDisk::find(const std::string& path) const {
  NodePtr node = root_;
  std::istringstream steps(path);
  for (std::string name; node && std::getline(steps, name, '/');) {
    if (!name.empty()) node = node->names.contains(name) ? node->names.at(name) : nullptr;
  }
  return node;
}

FakeDisk::NodePtr FakeDisk::file_at(const std::string& path) const {
  NodePtr node = find(path);
  if (!node) throw not_found("there is no '{}'", path);
  return node;
}

void FakeDisk::spend_change() {
  if (changes_left == 0U) throw unavailable("the power is off");
  if (changes_left) --*changes_left;
}

void FakeDisk::change_names(const std::string& path, const std::function<void(Names&)>& change) {
  spend_change();
  const NodePtr folder = file_at(folder_of(path));
  change(folder->names);
  folder->unsynced_changes.push_back(change);
}

std::unique_ptr<Disk::File> FakeDisk::create(const std::string& path) {
  const auto node = std::make_shared<Node>();
  change_names(path, [node, name = name_in(path)](Names& names) { names[name] = node; });
  return std::make_unique<OpenFile>(*this, node);
}

std::unique_ptr<Disk::File> FakeDisk::open(const std::string& path) {
  return std::make_unique<OpenFile>(*this, file_at(path));
}

std::unique_ptr<Disk::Mapping> FakeDisk::map(const std::string& path, std::size_t /*words*/) {
  return std::make_unique<MappedFile>(*this, file_at(path));
}

void FakeDisk::link(const std::string& from, const std::string& to) {
  change_names(to, [node = file_at(from), name = name_in(to)](Names& names) { names[name] = node; });
}

std::uint64_t FakeDisk::identity_of(const std::string& path) {
  return reinterpret_cast<std::uintptr_t>(locks_.contains(path) ? locks_.at(path).lock().get()
                                                                : find(path).get());
}

void FakeDisk::sync_files_in(Node& node) {
  node.synced_bytes = node.bytes.size();
  for (const auto& [name, inner] : node.names) sync_files_in(*inner);
}

std::uint64_t FakeDisk::fingerprint_of(const Node& node) {
  std::uint64_t sum = stable_hash(node.bytes);
  for (const auto& [name, inner] : node.names) sum = sum * 31 + (stable_hash(name) ^ fingerprint_of(*inner));
  return sum;
}

void FakeDisk::read(const std::string& path, std::uint64_t offset, std::span<std::byte> into) {
  const std::string& bytes = file_at(path)->bytes;
  if (bytes.size() < offset + into.size()) throw unavailable("'{}' is too short", path);
  if (!into.empty()) std::memcpy(into.data(), bytes.data() + offset, into.size());
}

std::vector<std::string> FakeDisk::list(const std::string& folder) {
  std::vector<std::string> names;
  if (const NodePtr node = find(folder)) {
    for (const auto& [name, inner] : node->names) names.push_back(name);
  }
  return names;
}

void FakeDisk::make_folder(const std::string& folder) {
  if (find(folder)) return;
  make_folder(folder_of(folder));
  create(folder);
  sync_folder(folder_of(folder));
}

void FakeDisk::sync_folder(const std::string& folder) {
  spend_change();
  Node& node = *file_at(folder);
  node.synced_names = node.names;
  node.unsynced_changes.clear();
}

void FakeDisk::rename(const std::string& from, const std::string& to) {
  invariant(folder_of(from) == folder_of(to), "a rename stays within its folder");
  change_names(from, [node = file_at(from), old_name = name_in(from), name = name_in(to)](Names& names) {
    names.erase(old_name);
    names[name] = node;
  });
}

void FakeDisk::remove(const std::string& path) {
  if (!find(path)) return;
  for (const std::string& name : list(path)) remove(fmt::format("{}/{}", path, name));
  change_names(path, [name = name_in(path)](Names& names) { names.erase(name); });
}

std::shared_ptr<void> FakeDisk::lock(const std::string& path) {
  if (!locks_[path].expired()) return nullptr;
  const std::shared_ptr<void> held = std::make_shared<int>();
  locks_[path] = held;
  return held;
}

void FakeDisk::crash() {
  changes_left.reset();
  locks_.clear();
  ++boots_;
  forget(*root_);
}

void FakeDisk::forget(Node& node) {
  if (node.synced_words && random_() % 2 == 0) node.bytes = *node.synced_words;
  node.synced_words.reset();
  const std::size_t unsynced = node.bytes.size() - node.synced_bytes;
  const std::size_t length = node.bytes.size();
  node.bytes.resize(node.synced_bytes + random_() % (unsynced + 1));
  if (random_() % 2 == 0) node.bytes.resize(length);
  node.synced_bytes = node.bytes.size();

  for (const auto& change : std::exchange(node.unsynced_changes, {})) {
    if (random_() % 2 == 0) change(node.synced_names);
  }
  node.names = node.synced_names;
  for (const auto& [name, inner] : node.names) forget(*inner);
}

}  // namespace tensorhold::sim
