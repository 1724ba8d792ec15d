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
  std::uint64_t size_of(const std::string& path) override { return file_at(path)->bytes.size(); }
  std::uint64_t identity_of(const std::string& path) override;
  void read(const std::string& path, std::span<std::byte> into) override;
  std::vector<std::string> list(const std::string& folder) override;
  void make_folder(const std::string& folder) override;
  void sync_folder(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  std::shared_ptr<void> lock(const std::string& path) override;

  // The power comes back. Each change that was not synced is kept or lost by itself, and a file's unsynced
  // bytes may be missing or zeros.
  void crash();

  std::string& content_of(const std::string& path) { return file_at(path)->bytes; }

  std::optional<std::uint64_t> changes_left;  // then the power is off, and every change fails
  bool full = false;

 private:
  struct Node;
  using NodePtr = std::shared_ptr<Node>;
  using Names = std::map<std::string, NodePtr>;
  struct Node {
    std::string bytes;
    std::size_t synced_bytes = 0;
    Names names;
    Names synced_names;
    std::vector<std::function<void(Names&)>> unsynced_changes;
  };
  class OpenFile;

  NodePtr find(const std::string& path) const;
  NodePtr file_at(const std::string& path) const;
  void change_names(const std::string& path, const std::function<void(Names&)>& change);
  void spend_change();
  static void sync_files_in(Node& node);
  void forget(Node& node);

  std::mt19937_64 random_;
  NodePtr root_ = std::make_shared<Node>();
  std::map<std::string, std::weak_ptr<void>> locks_;
};

}  // namespace tensorhold::sim
