#include "core/io/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sys/mman.h>
#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <thread>

#include "core/fail.h"
#include "core/integers.h"
#include "core/process.h"
#include "core/text.h"

namespace tensorhold {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* verb, const std::string& path, int number = errno) {
  const std::string message =
      fmt::format("cannot {} '{}': {}", verb, printable(path), std::generic_category().message(number));
  if (number == ENOSPC || number == EDQUOT) throw DiskFull(message);
  Code code = Code::kUnavailable;
  if (number == ENOENT) code = Code::kNotFound;
  if (number == EACCES || number == EPERM || number == EROFS) code = Code::kPermissionDenied;
  for (const int lack : {EFBIG, EMFILE, ENFILE, ENOMEM}) {
    if (number == lack) code = Code::kResourceExhausted;
  }
  throw Error(code, message);
}

// A network disk may fail one read and serve the next.
template <class F>
auto with_retries(F read) {
  for (const int pause_ms : {20, 300}) {
    try {
      return read();
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable) throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
  }
  return read();
}

class SystemFile final : public Disk::File {
 public:
  SystemFile(std::string path, int flags)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail((flags & O_CREAT) != 0 ? "create" : "open", path_);
  }
  SystemFile(const SystemFile&) = delete;
  SystemFile& operator=(const SystemFile&) = delete;
  ~SystemFile() override { close(descriptor_); }

  void append(std::span<const std::byte> bytes) override {
    constexpr std::size_t kWorthStarting = std::size_t{1} << 20;
    for (auto rest = bytes; !rest.empty();) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, rest.data(), rest.size()));
      if (written < 0) fail("write", path_);
      rest = rest.subspan(static_cast<std::size_t>(written));
    }
    // Starts the write-back now, so that the disk works while the caller makes the next bytes.
    if (bytes.size() >= kWorthStarting) sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
  }

  void truncate(std::uint64_t bytes) override {
    if (TEMP_FAILURE_RETRY(ftruncate(descriptor_, static_cast<off_t>(bytes))) != 0) fail("shorten", path_);
  }

  void sync_so_far() override {
    if (fdatasync(descriptor_) != 0) fail("sync", path_);
  }

  void sync() override {
    if (fsync(descriptor_) != 0) fail("sync", path_);
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);  // a container pays for its page cache
  }

  void sync_all() override {
    if (syncfs(descriptor_) != 0) fail("sync the file system of", path_);
  }

  void read(std::uint64_t offset, std::span<std::byte> into) const {
    while (!into.empty()) {
      const ssize_t got =
          TEMP_FAILURE_RETRY(pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset)));
      if (got <= 0) fail("read", path_, got < 0 ? errno : ENODATA);
      into = into.subspan(static_cast<std::size_t>(got));
      offset += static_cast<std::uint64_t>(got);
    }
  }

  std::span<std::uint64_t> map(std::size_t words) const {
    void* const start =
        mmap(nullptr, words * sizeof(std::uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (start == MAP_FAILED) fail("map", path_);
    return {static_cast<std::uint64_t*>(start), words};
  }

  bool try_lock() const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) fail("lock", path_);
    return false;
  }

  // Closing alone would leave the lock with the children that this process has forked.
  void unlock() const { flock(descriptor_, LOCK_UN); }

 private:
  std::string path_;
  int descriptor_;
};

class SystemMapping final : public Disk::Mapping {
 public:
  SystemMapping(std::string path, std::size_t words)
      : path_(std::move(path)), words_(SystemFile(path_, O_RDWR).map(words)) {}
  SystemMapping(const SystemMapping&) = delete;
  SystemMapping& operator=(const SystemMapping&) = delete;
  ~SystemMapping() override { munmap(words_.data(), words_.size_bytes()); }

  void store(std::size_t index, std::uint64_t word) override {
    std::atomic_ref(words_[index]).store(word, std::memory_order_release);
  }

  void sync() override {
    if (msync(words_.data(), words_.size_bytes(), MS_SYNC) != 0) fail("sync", path_);
  }

 private:
  std::string path_;
  std::span<std::uint64_t> words_;
};

class SystemDisk final : public Disk {
 public:
  std::unique_ptr<File> create(const std::string& path) override {
    return std::make_unique<SystemFile>(path, O_WRONLY | O_APPEND | O_CREAT | O_TRUNC);
  }

  std::unique_ptr<File> open(const std::string& path) override {
    return std::make_unique<SystemFile>(path, O_WRONLY | O_APPEND);
  }

  std::unique_ptr<Mapping> map(const std::string& path, std::size_t words) override {
    return std::make_unique<SystemMapping>(path, words);
  }

  std::uint64_t size_of(const std::string& path) override {
    return with_retries([&] {
      std::error_code failure;
      const std::uint64_t size = fs::file_size(path, failure);
      if (failure) fail("read", path, failure.value());
      return size;
    });
  }

  std::uint64_t identity_of(const std::string& path) override {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0) return (mixed(status.st_dev) << 1 | 1) ^ (status.st_ino << 1);
    if (errno != ENOENT) fail("look at", path);
    return 0;
  }

  std::uint64_t birth_of(const std::string& path) override {
    struct statx status{};
    if (statx(AT_FDCWD, path.c_str(), 0, STATX_BTIME, &status) != 0 || (status.stx_mask & STATX_BTIME) == 0)
      return 0;
    return mixed(static_cast<std::uint64_t>(status.stx_btime.tv_sec)) + status.stx_btime.tv_nsec;
  }

  std::uint64_t boot() override { return boot_id(); }

  void read(const std::string& path, std::uint64_t offset, std::span<std::byte> into) override {
    with_retries([&] { SystemFile(path, O_RDONLY).read(offset, into); });
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code failure;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
      names.push_back(entry->path().filename());
    }
    if (failure && failure.value() != ENOENT) fail("list", folder, failure.value());
    std::ranges::sort(names);
    return names;
  }

  void make_folder(const std::string& folder) override {
    std::error_code failure;
    if (fs::is_directory(folder, failure)) return;
    const std::string above = fs::absolute(folder).parent_path();
    make_folder(above);
    if (fs::create_directory(folder, failure); failure) fail("make the folder", folder, failure.value());
    sync_folder(above);
  }

  void sync_folder(const std::string& folder) override { SystemFile(folder, O_RDONLY | O_DIRECTORY).sync(); }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail("rename", from);
  }

  void link(const std::string& from, const std::string& to) override {
    if (::link(from.c_str(), to.c_str()) != 0) fail("link", from);
  }

  void remove(const std::string& path) override {
    std::error_code failure;
    if (fs::remove_all(path, failure); failure) fail("remove", path, failure.value());
  }

  std::shared_ptr<void> lock(const std::string& path) override {
    auto file = std::make_shared<SystemFile>(path, O_RDWR | O_CREAT);
    if (!file->try_lock()) return nullptr;
    return {file.get(), [file](void*) { file->unlock(); }};
  }
};

}  // namespace

std::shared_ptr<Disk> system_disk() { return std::make_shared<SystemDisk>(); }

bool has_entry(Disk& disk, const std::string& folder, const std::string& name) {
  return std::ranges::binary_search(disk.list(folder), name);
}

std::string read_whole(Disk& disk, const std::string& path) {
  const std::uint64_t size = disk.size_of(path);
  if (size > kLongestWholeFile)
    throw invalid_argument("'{}' is too long: {}", printable(path), human_bytes(size));
  std::string content(size, '\0');
  disk.read(path, 0, std::as_writable_bytes(std::span(content)));
  return content;
}

void replace_file(Disk& disk, const std::string& folder, const std::string& name, std::string_view content) {
  const std::string path = folder + "/" + name;
  disk.remove(path + ".partial");  // it may have another mode, or be a link
  const std::unique_ptr<Disk::File> file = disk.create(path + ".partial");
  file->append(std::as_bytes(std::span(content)));
  file->sync();
  disk.rename(path + ".partial", path);
  disk.sync_folder(folder);
}

}  // namespace tensorhold
