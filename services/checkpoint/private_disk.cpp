#include "services/checkpoint/private_disk.h"

#include <linux/close_range.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>

#include "core/async/thread_pool.h"

#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define TENSORHOLD_ONE_DESCRIPTOR_TABLE
#endif
#elif defined(__SANITIZE_THREAD__)
#define TENSORHOLD_ONE_DESCRIPTOR_TABLE
#endif

namespace tensorhold {
namespace {

// It touches no descriptor of the other threads, so it cannot be the one that completes futures.
class FileThread {
 public:
  FileThread() {
#ifndef TENSORHOLD_ONE_DESCRIPTOR_TABLE  // ThreadSanitizer knows a descriptor by its number alone
    call([] { syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE); });
#endif
  }

  template <class F>
  std::invoke_result_t<F> call(F work) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<F>()>>(std::move(work));
    auto result = task->get_future();
    thread_.post([task] { (*task)(); });
    return result.get();
  }

 private:
  ThreadPool thread_{1, "th-files"};
};

class PrivateFile final : public Disk::File {
 public:
  PrivateFile(std::shared_ptr<FileThread> thread, std::unique_ptr<File> file)
      : thread_(std::move(thread)), file_(std::move(file)) {}
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  ~PrivateFile() override {
    thread_->call([&] { file_.reset(); });
  }

  void append(std::span<const std::byte> bytes) override {
    thread_->call([&] { file_->append(bytes); });
  }
  void truncate(std::uint64_t bytes) override {
    thread_->call([&] { file_->truncate(bytes); });
  }
  void sync_so_far() override {
    thread_->call([&] { file_->sync_so_far(); });
  }
  void sync() override {
    thread_->call([&] { file_->sync(); });
  }
  void sync_all() override {
    thread_->call([&] { file_->sync_all(); });
  }

 private:
  std::shared_ptr<FileThread> thread_;
  std::unique_ptr<File> file_;
};

class PrivateDisk final : public Disk {
 public:
  explicit PrivateDisk(std::shared_ptr<Disk> disk) : disk_(std::move(disk)) {}

  std::unique_ptr<File> create(const std::string& path) override {
    return std::make_unique<PrivateFile>(thread_, thread_->call([&] { return disk_->create(path); }));
  }
  std::uint64_t size_of(const std::string& path) override { return disk_->size_of(path); }
  std::uint64_t identity_of(const std::string& path) override { return disk_->identity_of(path); }
  std::uint64_t birth_of(const std::string& path) override { return disk_->birth_of(path); }
  std::uint64_t boot() override { return disk_->boot(); }
  std::unique_ptr<File> open(const std::string& path) override {
    return std::make_unique<PrivateFile>(thread_, thread_->call([&] { return disk_->open(path); }));
  }
  std::unique_ptr<Mapping> map(const std::string& path, std::size_t words) override {
    return thread_->call([&] { return disk_->map(path, words); });
  }
  void link(const std::string& from, const std::string& to) override { disk_->link(from, to); }
  void read(const std::string& path, std::uint64_t offset, std::span<std::byte> into) override {
    thread_->call([&] { disk_->read(path, offset, into); });
  }
  std::vector<std::string> list(const std::string& folder) override {
    return thread_->call([&] { return disk_->list(folder); });
  }
  void make_folder(const std::string& folder) override {
    thread_->call([&] { disk_->make_folder(folder); });
  }
  void sync_folder(const std::string& folder) override {
    thread_->call([&] { disk_->sync_folder(folder); });
  }
  void rename(const std::string& from, const std::string& to) override { disk_->rename(from, to); }
  void remove(const std::string& path) override {
    thread_->call([&] { disk_->remove(path); });
  }

  std::shared_ptr<void> lock(const std::string& path) override {
    std::shared_ptr<void> held = thread_->call([&] { return disk_->lock(path); });
    if (!held) return nullptr;
    void* const token = held.get();
    return {token, [thread = thread_, held = std::move(held)](void*) mutable {
              thread->call([&] { held.reset(); });
            }};
  }

 private:
  std::shared_ptr<Disk> disk_;
  std::shared_ptr<FileThread> thread_ = std::make_shared<FileThread>();
};

}  // namespace

std::shared_ptr<Disk> with_own_descriptors(std::shared_ptr<Disk> disk) {
  return std::make_shared<PrivateDisk>(std::move(disk));
}

}  // namespace tensorhold
