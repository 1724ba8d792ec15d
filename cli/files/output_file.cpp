#include "cli/files/output_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "cli/files/tensors.h"
#include "cli/render/progress.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// A signal handler can be told of it in no other way.
std::atomic<const char*> unfinished = nullptr;

void remove_unfinished_and_die(int signal) {
  if (const char* path = unfinished.load()) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void remove_at_signals(const char* path) {
  unfinished = path;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, remove_unfinished_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);  // nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file size is an error like a full disk
}

}  // namespace

OutputFile::OutputFile(std::string path, bool may_replace)
    : path_(std::move(path)),
      aside_(std::filesystem::path(path_).replace_filename(
          fmt::format(".psctl-{:08x}.partial", std::random_device()()))),
      may_replace_(may_replace) {
  // A private file stays private when it is replaced.
  struct stat old{};
  const mode_t mode = stat(path_.c_str(), &old) == 0 ? old.st_mode & 0666 : 0666;
  descriptor_ = open(aside_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor_ < 0) throw failure(errno);
  remove_at_signals(aside_.c_str());
}

OutputFile::~OutputFile() {
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
  close(descriptor_);
  unlink(aside_.c_str());
  unfinished = nullptr;
}

void OutputFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw failure(errno);
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

std::span<std::byte> OutputFile::map(std::size_t size) {
  // With its blocks taken now, a full disk is an error here, and not a SIGBUS later.
  if (const int code = posix_fallocate(descriptor_, 0, static_cast<off_t>(size)); code != 0)
    throw failure(code);
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) throw failure(errno);
  return mapped_ = {static_cast<std::byte*>(start), size};
}

void OutputFile::commit() {
  Progress progress("writing");
  for (std::size_t at = 0; at < mapped_.size(); at += kBatchBytes) {
    const std::size_t bytes = std::min(kBatchBytes, mapped_.size() - at);
    if (msync(mapped_.data() + at, bytes, MS_SYNC) != 0) throw failure(errno);
    progress.update(at + bytes, mapped_.size());
  }
  if (fsync(descriptor_) != 0) throw failure(errno);

  if (!may_replace_) {
    if (renameat2(AT_FDCWD, aside_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0) return;
    // Some file systems, such as NFS, lack that flag.
    if (access(path_.c_str(), F_OK) == 0) throw failure(EEXIST);
  }
  if (std::rename(aside_.c_str(), path_.c_str()) != 0) throw failure(errno);
}

Error OutputFile::failure(int code) const {
  return unavailable("cannot write '{}': {}", printable(path_), std::generic_category().message(code));
}

}  // namespace tensorhold::cli
