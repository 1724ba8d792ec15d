#include "cli/render/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

#include "cli/render/listing.h"
#include "core/clock.h"
#include "core/fail.h"

namespace tensorhold::cli {
namespace {

// The alternate screen, without a cursor, and with long lines cut off by the terminal instead of wrapped.
constexpr const char* kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr const char* kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr const char* kHome = "\x1b[H";
constexpr const char* kEraseWholeLine = "\x1b[2K";
constexpr const char* kEraseBelow = "\x1b[J";

winsize terminal_size() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size : winsize{24, 80};
}

// A terminal that does not wrap leaves a long line's last character in its last column, where it would read
// as part of a number. So such a line ends in a mark.
std::string_view overflow_mark(std::string_view line, std::size_t columns) {
  std::string shown;
  for (bool in_colour_code = false; const char c : line) {
    if (c == '\x1b') in_colour_code = true;
    if (!in_colour_code) shown += c;
    if (c == 'm') in_colour_code = false;
  }
  return width_of(shown) > columns ? ">" : "";
}

}  // namespace

Screen::Screen() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) sigaddset(&handled, signal);
  signals_ = Descriptor(signalfd(-1, &handled, SFD_CLOEXEC));
  if (!signals_) throw resource_exhausted("cannot open a descriptor to wait for signals");
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  enter();
}

Screen::~Screen() { leave(); }

void Screen::enter() {
  if (termios settings{}; tcgetattr(STDIN_FILENO, &settings) == 0) {
    keyboard_ = settings;
    settings.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    settings.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &settings);
  }
  std::cout << kEnter;
  draw();
}

void Screen::leave() const {
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*keyboard_);
  std::cout << kLeave << std::flush;
}

void Screen::show(std::string text) {
  text_ = std::move(text);
  draw();
}

// Over what is there, in one write, so that nothing flickers. A newline on the last line would scroll.
void Screen::draw() const {
  std::string frame = kHome;
  std::string_view rest = text_;
  const winsize size = terminal_size();
  for (std::size_t room = size.ws_row; room > 0; --room) {
    if (rest.empty()) {
      frame += kEraseBelow;
      break;
    }
    const std::size_t end = std::min(rest.find('\n'), rest.size());
    const std::string_view line = rest.substr(0, end);
    frame.append(kEraseWholeLine).append(line).append(overflow_mark(line, size.ws_col));
    if (room > 1) frame += '\n';
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  std::cout << frame << std::flush;
}

bool Screen::on_signal() {
  signalfd_siginfo received{};
  if (read(signals_.get(), &received, sizeof received) <= 0) return false;
  if (received.ssi_signo == SIGWINCH) {
    draw();
  } else if (received.ssi_signo == SIGTSTP) {
    leave();
    std::raise(SIGSTOP);
    enter();
  } else {
    return false;
  }
  return true;
}

bool Screen::wait_until(Time deadline) {
  std::array<pollfd, 2> watched = {{{signals_.get(), POLLIN, 0}, {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}}};
  for (;;) {
    const Duration left = std::min<Duration>(until(deadline, Time::clock::now()), std::chrono::hours(1));
    const auto milliseconds = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
    if (poll(watched.data(), watched.size(), milliseconds) <= 0) {
      if (Time::clock::now() >= deadline) return true;
    } else if (watched[0].revents != 0) {
      if (!on_signal()) return false;
    } else if (char key = 0; read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') {
      return false;
    }
  }
}

}  // namespace tensorhold::cli
