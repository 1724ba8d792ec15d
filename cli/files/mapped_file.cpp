#include "cli/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/fail.h"

namespace tensorhold::cli {
namespace {

Error last_error() { return unavailable("{}", std::generic_category().message(errno)); }

}  // namespace

std::shared_ptr<Storage> map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw last_error();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });

  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) throw last_error();
  if (S_ISDIR(facts.st_mode)) throw unavailable("it is a folder");
  if (!S_ISREG(facts.st_mode)) throw unavailable("it is a pipe or a device; save it as a file first");
  const auto size = static_cast<std::size_t>(facts.st_size);
  if (size == 0) throw unavailable("the file is empty");

  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw last_error();
  return Storage::borrow({static_cast<std::byte*>(start), size}, false,
                         {start, [size](void* mapped) { munmap(mapped, size); }});
}

}  // namespace tensorhold::cli
