// The whole terminal, for a live view.
#pragma once

#include <termios.h>

#include <optional>
#include <string>

#include "core/io/descriptor.h"
#include "tensorhold/time.h"

namespace tensorhold::cli {

// Takes the terminal over, and leaves it as it was at the end and during Ctrl-Z. Every other thread must
// have signals blocked, as the client's have.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // What does not fit is cut off.
  void show(std::string text);

  // False as soon as the user has had enough: q, Ctrl-C, or a signal to end.
  bool wait_until(Time deadline);

 private:
  void enter();
  void leave() const;
  void draw() const;
  bool on_signal();

  Descriptor signals_;
  std::optional<termios> keyboard_;  // its settings before, if stdin is a terminal
  std::string text_;
};

}  // namespace tensorhold::cli
