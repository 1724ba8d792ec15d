// A disk in memory that keeps no promise beyond those of Disk, and can be filled or cut off.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <random>

#include "core/io/disk.h"

namespace tensorhold::sim {

// For one thread. Paths are absolute.
class FakeDisk final : public Disk {
 public:
  explicit FakeDisk(std::uint64_t seed) : random_(seed) {}

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open(const std::string& path) override;
  std::unique_ptr<Mapping> map(const std::string& path, std::size_t words) override;
  std::uint64_t birth_of(const std::string& /*path*/) override { return 0; }
  std::uint64_t boot() override { return boots_; }
  void link(const std::string& from, const std::string& to) override;
  std::uint64_t size_of(const std::string& path) override { return file_at(path)->bytes.size(); }
  std::uint64_t identity_of(const std::string& path) override;
  void read(const std::string& path, std::uint64_t offset, std::span<std::byte> into) override;
  std::vector<std::string> list(const std::string& folder) override;
  void make_folder(const std::string& folder) override;
  void sync_folder(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  std::shared_ptr<void> lock(const std::string& path) override;

  // The power comes back. Each change that was not synced is kept or lost by itself, and a file's unsynced
  // bytes may be missing or zeros.
  void crash();

  // Only the process has ended, and the disk has all that it wrote.
  void on_process_end() { locks_.clear(); }

  std::string& content_of(const std::string& path) { return file_at(path)->bytes; }

  std::uint64_t fingerprint() const { return fingerprint_of(*root_); }  // of every name and byte

  std::optional<std::uint64_t> changes_left;  // then the power is off, and every change fails
  bool full = false;

 private:
  struct Node;
  using NodePtr = std::shared_ptr<Node>;
  using Names = std::map<std::string, NodePtr>;
  struct Node {
    std::string bytes;
    std::size_t synced_bytes = 0;
    std::optional<std::string> synced_words;  // of a file that is mapped
    Names names;
    Names synced_names;
    std::vector<std::function<void(Names&)>> unsynced_changes;
  };
  class OpenFile;
  class MappedFile;

  NodePtr find(const std::string& path) const;
  NodePtr file_at(const std::string& path) const;
  void change_names(const std::string& path, const std::function<void(Names&)>& change);
  void spend_change();
  static void sync_files_in(Node& node);
  static std::uint64_t fingerprint_of(const Node& node);
  void forget(Node& node);

  std::mt19937_64 random_;
  std::uint64_t boots_ = 1;
  NodePtr root_ = std::make_shared<Node>();
  std::map<std::string, std::weak_ptr<void>> locks_;
};

}  // namespace tensorhold::sim
