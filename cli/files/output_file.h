// A file that is written aside, and takes its name only once it is whole and on the disk.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/fail.h"

namespace tensorhold::cli {

// One at a time. What is not committed is removed, also at SIGINT, SIGTERM and SIGHUP. All methods throw
// kUnavailable, with the path and the cause.
class OutputFile {
 public:
  // Unless it `may_replace`, it leaves alone a file that has come to `path` in the meantime.
  OutputFile(std::string path, bool may_replace);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::span<const std::byte> bytes);

  // Grows the file to `size`, and gives all of it to be written in place. Once only, and after any append().
  std::span<std::byte> map(std::size_t size);

  std::size_t size() const { return mapped_.size(); }  // as given to map()

  void commit();

 private:
  Error failure(int code) const;

  std::string path_;
  std::string aside_;
  bool may_replace_;
  int descriptor_ = -1;
  std::span<std::byte> mapped_;
};

}  // namespace tensorhold::cli
