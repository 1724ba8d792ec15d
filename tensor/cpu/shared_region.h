// Memory that two processes on one host both see: a sealed memfd.
#pragma once

#include <memory>

#include "core/io/descriptor.h"
#include "core/process.h"
#include "tensor/storage.h"

namespace tensorhold::cpu {

// It is never frozen: the other process can write to it at any time.
class SharedRegion final : public Storage {
 public:
  // Zeros, with every page in place, so that its maker pays for them. Null if the system has no room.
  // `name` shows in /proc/PID/maps.
  static std::shared_ptr<SharedRegion> create(std::size_t bytes, const char* name = "tensorhold");

  // Null unless `file` is memory that nobody can shrink, which would turn a read of it into a signal.
  static std::shared_ptr<SharedRegion> adopt(const Descriptor& file);

  SharedRegion(std::span<std::byte> mapped, Descriptor file)
      : Storage(mapped, Device{}, Access::kBorrowed), file_(std::move(file)) {}
  ~SharedRegion() override;

  const Descriptor& file() const { return file_; }  // of one that was created here

  // For a region that is offered no more, and that a forked child would only keep alive.
  void keep_from_children();

 private:
  Descriptor file_;
  ProcessStamp stamp_;
  bool children_see_it_ = true;
};

}  // namespace tensorhold::cpu
