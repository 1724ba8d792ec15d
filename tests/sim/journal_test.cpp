// The journal by itself, on a disk that loses what was not synced.
#include "services/journal/journal.h"

#include <gtest/gtest.h>

#include "sim/fake_disk.h"

namespace tensorhold::sim {
namespace {

TEST(Journal, PiecesThatWereWrittenBeforeACheckpointAreSyncedWithTheirEntry) {
  const std::vector<std::byte> written(1000, std::byte{7});
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const auto disk = std::make_shared<FakeDisk>(seed);
    disk->make_folder("/data");
    Journal journal({disk, "/data", JournalMode::kSync}, 0, std::nullopt);
    journal.begin_run(0, false);
    Journal::Draft pieces(journal, true);
    pieces.write(written);
    const Journal::Attachment attached = pieces.attach();
    journal.trim(0);
    Journal::Draft entry(journal, true);
    entry.seal();
    journal.append(1, {}, entry, &attached);
    journal.sync();
    disk->crash();

    SegmentReader reader(*disk, "/data/journal", 0);
    ASSERT_TRUE(reader.next());
    std::vector<std::byte> read(written.size());
    reader.bytes_of(attached.pieces).read(read);
    ASSERT_EQ(read, written);
  }
}

}  // namespace
}  // namespace tensorhold::sim
