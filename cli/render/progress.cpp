#include "cli/render/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/text.h"

namespace tensorhold::cli {
namespace {

constexpr Duration kRedrawTime = std::chrono::milliseconds(100);
constexpr std::size_t kBarColumns = 24;
constexpr const char* kEraseLine = "\r\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string figures(std::uint64_t done, std::uint64_t total) {
  if (total == 0) return human_bytes(done);
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  return fmt::format("[{:<{}}] {:3}%  {} of {}",
                     std::string(static_cast<std::size_t>(share * kBarColumns), '#'), kBarColumns,
                     static_cast<int>(share * 100), human_bytes(done), human_bytes(total));
}

}  // namespace

Progress::Progress(std::string_view label)
    : label_(printable(label)), on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (drawn_) std::cerr << kEraseLine;
}

void Progress::update(std::uint64_t done_bytes, std::uint64_t total_bytes) {
  if (!on_terminal_) return;
  const Time now = std::chrono::steady_clock::now();
  if (now < next_draw_ && done_bytes != total_bytes) return;
  next_draw_ = now + kRedrawTime;
  drawn_ = true;

  // A line that wraps cannot be drawn over.
  std::string line = label_ + " " + figures(done_bytes, total_bytes);
  line.resize(std::min(line.size(), terminal_columns() - 1));
  while (!is_utf8(line)) line.pop_back();
  std::cerr << kEraseLine + line;
}

}  // namespace tensorhold::cli
