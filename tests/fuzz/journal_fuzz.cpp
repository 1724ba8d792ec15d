// Any bytes are a journal's segment, from which an owner starts or which it refuses. The records' checksums
// are made right first, unless the last byte is odd, so that the fuzzer gets behind them.
#include <cstring>

#include "fuzz/target.h"
#include "services/checkpoint/recovery.h"
#include "sim/fake_disk.h"

namespace tensorhold {
namespace {

struct Nowhere final : Executor {
  void post(Task /*task*/) override {}
};

void mend_checksums(std::span<std::byte> bytes) {
  bytes = bytes.subspan(std::min(bytes.size(), kSegmentMark.size()));
  for (RecordHeader header; bytes.size() >= sizeof header;
       bytes = bytes.subspan(sizeof header + header.bytes)) {
    std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    if (header.bytes > bytes.size() - sizeof header) return;
    header.checksum = header.checksum_with(RecordHeader::hash_of(bytes.subspan(sizeof header, header.bytes)));
    std::memcpy(bytes.data(), &header, sizeof header);
  }
}

}  // namespace

void fuzz(std::string_view input) {
  static const auto nowhere = std::make_shared<Nowhere>();
  static const Seat seat{{"ps-0", "ps-1"}};
  static const auto host = std::make_shared<const Host>(Host{
      seat.map(), 0, 1, std::make_shared<SteadyClock>(), nowhere, nowhere, std::make_shared<BufferPool>()});
  std::string segment(input);
  if (!segment.empty() && segment.back() % 2 == 0) mend_checksums(std::as_writable_bytes(std::span(segment)));

  const auto disk = std::make_shared<sim::FakeDisk>(1);
  DataDirectory directory(disk, "/data", seat);
  disk->make_folder("/data/journal");
  disk->create("/data/journal/" + name_of_segment(1))->append(std::as_bytes(std::span(segment)));
  const BudgetScope limited(std::make_shared<MemoryBudget>(16 << 20, nullptr));
  try {
    recover(host, directory, {disk, "/data"},
            [](LogLevel, std::string_view line) { invariant(is_utf8(line), "a log is UTF-8"); });
  } catch (const Error& error) {
    invariant(is_utf8(error.what()), "a message is UTF-8");
  }
}

}  // namespace tensorhold
