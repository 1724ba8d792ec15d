// Appends a partition's entries to the files of its journal.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/data_folder.h"
#include "storage/journal_segments.h"
#include "storage/progress.h"
#include "tensorhold/owner.h"

namespace tensorhold {

// Note [Journal]
// An entry is written before it is applied, so a request that the disk has no room for changes nothing.
// Entries that no request waits for, such as a timer's, cannot be refused. If one cannot be written it is
// owed, and no other entry is written before it. So the files always have a prefix of the entries.
//
// With JournalMode::kOff nothing is written, and this only keeps the file that tells a crash from a clean
// stop.
//
// Thread-safe. It waits for the disk, and throws what that does.
class Journal {
  struct Segment;

 public:
  struct Config {
    std::shared_ptr<Disk> disk;
    std::string directory;
    JournalMode mode = JournalMode::kWrite;
    std::uint64_t first_piece_id = 0;  // random
    std::size_t piece_bytes = std::size_t{512} << 10;
    std::uint64_t segment_bytes = std::uint64_t{64} << 20;
  };

  // Pieces that are written, and that no entry names yet. It keeps their segments from being removed.
  struct Attachment {
    Pieces pieces;
    std::shared_ptr<Segment> first_segment;
  };

  // The bytes of an entry or of an attachment, on their way. One for each thread at a time. All of them pass
  // through a private buffer, since a client can change the bytes that it has lent.
  class Draft {
   public:
    // Unless it `may_write_ahead`, it takes any number of bytes, and never throws.
    Draft(Journal& journal, bool may_write_ahead);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;

    void write(std::span<const std::byte> bytes);

    // One of these ends it.
    Attachment attach();
    void seal();

   private:
    friend class Journal;

    void write_piece();

    Journal& journal_;
    const bool may_write_ahead_;
    std::vector<std::byte>& record_;
    Attachment ahead_;
    std::uint64_t body_hash_ = 0;
  };

  // Goes on after the entry `last`, which was read up to `end`, or is a checkpoint's. Whatever lies beyond
  // that is removed.
  Journal(Config config, std::uint64_t last, std::optional<SegmentReader::End> end);

  // Call it once the run's first entry is appended. From then on a crash is judged as one of this run.
  void begin_run(std::uint64_t last, bool has_lost);

  JournalMode mode() const { return config_.mode; }
  bool is_on() const { return config_.mode != JournalMode::kOff; }

  // For the entries in their order, from sealed drafts. The first throws, with nothing written, if the entry
  // cannot be written now. `attached` is null unless the entry names further pieces.
  void append(std::uint64_t number, HistoryId history, Draft& draft, const Attachment* attached);
  void append_or_owe(std::uint64_t number, HistoryId history, Draft& draft, const Attachment* attached);

  // The next three are for one thread at a time.

  // Makes what is written durable. After a failure, entries are refused until a checkpoint has them all.
  void sync();

  // A checkpoint has all up to `entry`.
  void trim(std::uint64_t entry);

  // The owner has stopped cleanly.
  void close(std::uint64_t last);

  std::uint64_t written() const { return written_; }
  std::uint64_t synced() const { return synced_; }
  std::uint64_t bytes_appended() const { return bytes_appended_; }  // so far, those that were there included
  std::uint64_t bytes() const;                                      // in the files now
  bool is_behind() const { return synced_ < last_; }                // sync() has work

  // Why entries are being refused, or "".
  bool is_in_trouble() const { return is_in_trouble_; }
  std::string trouble() const;

 private:
  struct Segment {
    std::uint64_t number = 0;
    std::uint64_t bytes = 0;
    std::uint64_t last_use = 0;  // the last entry that needs it
  };
  struct Opened {
    std::uint64_t number = 0;
    std::shared_ptr<Disk::File> file;
  };

  std::string path_of(std::uint64_t segment) const { return folder_ + "/" + name_of_segment(segment); }
  JournalProgress::State running_state() const;
  Opened create_segment(std::uint64_t number) const;
  void switch_to(Opened opened);
  void retire_file();
  void rotate();
  void write_record(std::span<const std::byte> record);
  void write_entry(std::span<const std::byte> record);
  void pay_owed();
  void note_trouble(std::string trouble);
  void require_sound() const;

  const Config config_;
  const std::string folder_ = config_.directory + "/" + kJournalFolder;
  std::atomic<std::uint64_t> next_piece_id_ = config_.first_piece_id;

  mutable std::mutex mutex_;  // guards the rest; the atomics may also be read without it
  std::optional<ProgressFile> progress_;
  std::deque<std::shared_ptr<Segment>> segments_;
  std::uint64_t last_segment_ = 0;
  std::shared_ptr<Disk::File> file_;                  // the last segment's, unless it has failed
  std::vector<std::shared_ptr<Disk::File>> retired_;  // and not synced since
  std::deque<std::vector<std::byte>> owed_;
  std::optional<std::uint64_t> unsyncable_;  // entries up to this one may never reach the disk
  std::string trouble_;
  std::atomic<bool> is_in_trouble_ = false;
  std::atomic<std::uint64_t> last_;
  std::atomic<std::uint64_t> written_;
  std::atomic<std::uint64_t> synced_;
  std::atomic<std::uint64_t> bytes_appended_ = 0;
};

}  // namespace tensorhold
