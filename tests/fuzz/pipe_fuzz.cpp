// Whatever a peer writes to a pipe's shared memory, and whenever, both ends stay within their bounds. If it
// writes nothing out of turn, every frame arrives whole and in order.
//
// The input is a script of steps, each a letter and a two-byte number.
#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "fuzz/target.h"
#include "transport/bounds.h"
#include "transport/link/shm/pipe.h"

namespace tensorhold {
namespace {

class PipeScript {
 public:
  PipeScript() { reader_.open(); }

  void run(char step, std::uint16_t number) {
    if (step == 'q') return queue(number % 64 + 1, number);
    if (step == 'Q') return queue(2 * std::size_t{number} + 1, number % 64);
    if (step == 'f') return writer_.flush();
    if (step == 'r') return receive();
    honest_ = false;
    if (step == 'w') {
      pipe_->written += static_cast<std::int16_t>(number) * 4;
    } else if (step == 'a') {
      pipe_->read += static_cast<std::int16_t>(number) * 4;
    } else {
      pipe_->ring.at(number) = static_cast<std::byte>(step);
    }
  }

  void finish() {
    if (!honest_) return;
    for (writer_.flush(); reader_.readable(); writer_.flush()) receive();
    invariant(expected_.empty(), "every frame arrives");
  }

 private:
  struct Sent {
    Buffer header;
    Buffer payload;
  };

  Buffer numbered(std::size_t size) {
    const auto bytes = std::make_shared<std::vector<std::byte>>(size, static_cast<std::byte>(++count_));
    return {*bytes, bytes};
  }

  void queue(std::size_t header_bytes, std::size_t payload_bytes) {
    const Sent frame{numbered(header_bytes), numbered(payload_bytes)};
    if (writer_.queue(frame.header.bytes, frame.payload)) expected_.push_back(frame);
  }

  void receive() {
    reader_.receive(frames_);
    for (const Frame& frame : frames_) {
      invariant(!frame.header.empty() && frame.header.size() <= kMaxFrameBytes, "a header is within bounds");
      const std::vector<std::byte> header(frame.header.begin(), frame.header.end());  // for ASan to check
      if (!honest_) continue;
      invariant(!expected_.empty() && std::ranges::equal(header, expected_.front().header.bytes) &&
                    std::ranges::equal(frame.payload.bytes, expected_.front().payload.bytes),
                "frames arrive as they were sent");
      expected_.pop_front();
    }
  }

  const std::unique_ptr<Pipe> pipe_ = std::make_unique<Pipe>();
  PipeWriter writer_{*pipe_, [] {}};
  PipeReader reader_{*pipe_, [] {}};
  std::vector<Frame> frames_;
  std::deque<Sent> expected_;
  unsigned count_ = 0;
  bool honest_ = true;
};

}  // namespace

void fuzz(std::string_view input) {
  constexpr std::size_t kStepBytes = 3;
  constexpr std::size_t kMaxSteps = 200;
  PipeScript script;
  for (input = input.substr(0, kMaxSteps * kStepBytes); input.size() >= kStepBytes;
       input.remove_prefix(kStepBytes)) {
    script.run(input[0], static_cast<std::uint16_t>(static_cast<std::uint8_t>(input[1]) << 8 |
                                                    static_cast<std::uint8_t>(input[2])));
  }
  script.finish();
}

}  // namespace tensorhold
