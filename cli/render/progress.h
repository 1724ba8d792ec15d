// A progress bar on stderr, if that is a terminal. Elsewhere it writes nothing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorhold/time.h"

namespace tensorhold::cli {

// For one thread, and one bar at a time. It appears at the first update, and erases itself at the end.
class Progress {
 public:
  explicit Progress(std::string_view label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap enough to call often. The total may change from call to call; 0 means that it is unknown.
  void update(std::uint64_t done_bytes, std::uint64_t total_bytes);

 private:
  std::string label_;
  bool on_terminal_;
  bool drawn_ = false;
  Time next_draw_{};
};

}  // namespace tensorhold::cli
