#include "services/journal/journal.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"

namespace tensorhold {
namespace {

constexpr std::size_t kEntryPrefix = sizeof(RecordHeader) + sizeof(Pieces);

std::vector<std::byte>& buffer_of_this_thread() {
  thread_local std::vector<std::byte> buffer;
  return buffer;
}

// `record` begins with room for the header.
void put_header(std::span<std::byte> record, RecordHeader header, std::uint64_t body_hash) {
  header.bytes = static_cast<std::uint32_t>(record.size() - sizeof header);
  header.checksum = header.checksum_with(body_hash);
  std::memcpy(record.data(), &header, sizeof header);
}

}  // namespace

// --- Drafts ---

Journal::Draft::Draft(Journal& journal, bool may_write_ahead)
    : journal_(journal), may_write_ahead_(may_write_ahead), record_(buffer_of_this_thread()) {
  record_.resize(kEntryPrefix);
}

void Journal::Draft::write(std::span<const std::byte> bytes) {
  const std::size_t full = kEntryPrefix + journal_.config_.piece_bytes;
  while (may_write_ahead_ && record_.size() + bytes.size() > full) {
    const std::span<const std::byte> part = bytes.first(full - record_.size());
    record_.insert(record_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    write_piece();
  }
  record_.insert(record_.end(), bytes.begin(), bytes.end());
}

void Journal::Draft::write_piece() {
  if (ahead_.pieces.count++ == 0) ahead_.pieces.id = ++journal_.next_piece_id_;
  const std::span<std::byte> piece = std::span(record_).subspan(sizeof(Pieces));
  put_header(piece, {.kind = RecordHeader::kPiece, .number = ahead_.pieces.id},
             RecordHeader::hash_of(piece.subspan(sizeof(RecordHeader))));
  const std::lock_guard lock(journal_.mutex_);
  journal_.require_sound();
  journal_.write_record(piece);
  if (!ahead_.first_segment) ahead_.first_segment = journal_.segments_.back();
  record_.resize(kEntryPrefix);
}

Journal::Attachment Journal::Draft::attach() {
  if (record_.size() > kEntryPrefix) write_piece();
  return std::move(ahead_);
}

void Journal::Draft::seal() {
  std::memcpy(&record_[sizeof(RecordHeader)], &ahead_.pieces, sizeof(Pieces));
  body_hash_ = RecordHeader::hash_of(std::span(record_).subspan(sizeof(RecordHeader)));
}

// --- Starting and stopping ---

Journal::Journal(Config config, std::uint64_t last, std::optional<SegmentReader::End> end)
    : config_(std::move(config)), last_(last), written_(last), synced_(last) {
  Disk& disk = *config_.disk;
  const std::vector<std::uint64_t> numbers = segment_numbers_in(disk, folder_);
  for (const std::uint64_t number : numbers) {
    last_segment_ = number;
    if (!end || number > end->segment) {
      disk.remove(path_of(number));
      continue;
    }
    // What a killed run had not synced is about to be served, and must then outlast a power cut.
    const std::unique_ptr<Disk::File> file = disk.open(path_of(number));
    if (number == end->segment) file->truncate(end->offset);
    file->sync();
    segments_.push_back(std::make_shared<Segment>(Segment{number, disk.size_of(path_of(number)), last}));
    bytes_appended_ += segments_.back()->bytes;
  }
  if (!numbers.empty()) disk.sync_folder(folder_);
  if (is_on()) disk.make_folder(folder_);
}

JournalProgress::State Journal::running_state() const {
  using enum JournalProgress::State;
  return !is_on() ? kUnjournaled : config_.mode == JournalMode::kSync ? kSyncing : kWriting;
}

void Journal::begin_run(std::uint64_t last, bool has_lost) {
  sync();
  const std::lock_guard lock(mutex_);
  // If the entry that tells of a loss is only owed, the next start must find the loss again.
  progress_.emplace(*config_.disk, config_.directory, running_state(), has_lost ? last : written());
}

void Journal::close(std::uint64_t last) {
  sync();
  const std::lock_guard lock(mutex_);
  progress_.value().close(is_on() ? written() : last);
}

// --- Appending ---

void Journal::append(std::uint64_t number, HistoryId history, Draft& draft, const Attachment* attached) {
  put_header(draft.record_, {.kind = RecordHeader::kEntry, .number = number, .history = history},
             draft.body_hash_);
  const std::lock_guard lock(mutex_);
  require_sound();
  pay_owed();
  write_entry(draft.record_);
  last_ = number;
  for (const Attachment* ahead : {static_cast<const Attachment*>(&draft.ahead_), attached}) {
    if (ahead != nullptr && ahead->first_segment) ahead->first_segment->last_use = number;
  }
  if (is_in_trouble_) note_trouble("");
}

void Journal::append_or_owe(std::uint64_t number, HistoryId history, Draft& draft,
                            const Attachment* attached) {
  put_header(draft.record_, {.kind = RecordHeader::kEntry, .number = number, .history = history},
             draft.body_hash_);
  const std::lock_guard lock(mutex_);
  last_ = number;
  try {
    pay_owed();
    write_entry(draft.record_);
  } catch (const Error&) {
    owed_.push_back(draft.record_);
  }
  if (attached != nullptr && attached->first_segment) attached->first_segment->last_use = number;
}

void Journal::pay_owed() {
  for (; !owed_.empty(); owed_.pop_front()) write_entry(owed_.front());
}

void Journal::write_entry(std::span<const std::byte> record) {
  write_record(record);
  segments_.back()->last_use = std::max(segments_.back()->last_use, ++written_);
  if (progress_) progress_->set_written(written_);
}

void Journal::write_record(std::span<const std::byte> record) try {
  if (!file_) switch_to(create_segment(++last_segment_));
  try {
    file_->append(record);
  } catch (const Error&) {
    // If even that fails, the torn record ends this segment, and the next one goes on.
    std::shared_ptr<Disk::File> file = file_;
    retire_file();
    file->truncate(segments_.back()->bytes);
    retired_.pop_back();
    file_ = std::move(file);
    throw;
  }
  segments_.back()->bytes += record.size();
  bytes_appended_ += record.size();
} catch (const Error& error) {
  if (!unsyncable_) note_trouble(error.what());
  throw Error(error.code() == Code::kResourceExhausted ? error.code() : Code::kUnavailable,
              fmt::format("the journal takes no more for now: {}", error.what()));
}

void Journal::require_sound() const {
  if (unsyncable_) throw unavailable("the journal takes no more until a checkpoint succeeds: {}", trouble_);
}

void Journal::note_trouble(std::string trouble) {
  is_in_trouble_ = !trouble.empty();
  trouble_ = std::move(trouble);
}

std::string Journal::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

// --- Segments ---

Journal::Opened Journal::create_segment(std::uint64_t number) const {
  Opened opened{number, config_.disk->create(path_of(number))};
  try {
    opened.file->append(std::as_bytes(std::span(kSegmentMark)));
    config_.disk->sync_folder(folder_);
  } catch (const Error&) {
    config_.disk->remove(path_of(number));
    throw;
  }
  return opened;
}

void Journal::retire_file() {
  if (file_) retired_.push_back(std::move(file_));
}

void Journal::switch_to(Opened opened) {
  retire_file();
  file_ = std::move(opened.file);
  segments_.push_back(std::make_shared<Segment>(Segment{opened.number, kSegmentMark.size()}));
}

// If it fails, as for want of a descriptor, the last segment simply grows on.
void Journal::rotate() try {
  std::unique_lock lock(mutex_);
  if (!progress_ || !progress_->is_in_place()) return;
  const std::uint64_t number = ++last_segment_;
  lock.unlock();
  Opened opened = create_segment(number);
  lock.lock();
  if (number == last_segment_) return switch_to(std::move(opened));
  config_.disk->remove(path_of(number));
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
}

std::uint64_t Journal::bytes() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t total = 0;
  for (const auto& segment : segments_) total += segment->bytes;
  return total;
}

void Journal::sync() {
  std::unique_lock lock(mutex_);
  require_sound();
  try {
    pay_owed();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): they stay owed, and trouble() says why
  }
  const std::uint64_t goal = written_;
  std::vector<std::shared_ptr<Disk::File>> files = std::exchange(retired_, {});
  if (file_) files.push_back(file_);
  const bool is_full = file_ && segments_.back()->bytes >= config_.segment_bytes;
  lock.unlock();

  try {
    for (const auto& file : files) file->sync_so_far();
  } catch (const Error& error) {
    // The kernel may have dropped the bytes, and would report success the next time.
    lock.lock();
    retire_file();
    unsyncable_ = written_;
    note_trouble(error.what());
    throw;
  }
  lock.lock();
  synced_ = goal;
  if (progress_) progress_->set_synced(goal);
  lock.unlock();
  if (is_full) rotate();
}

void Journal::trim(std::uint64_t entry) {
  Disk& disk = *config_.disk;
  std::unique_lock lock(mutex_);
  if (!progress_.value().is_in_place()) {  // the checkpoint has made the directory anew
    if (is_on()) disk.make_folder(folder_);
    progress_ = ProgressFile(disk, config_.directory, running_state(), written());
    for (const std::uint64_t number : segment_numbers_in(disk, folder_)) disk.remove(path_of(number));
    retire_file();
    segments_.clear();
  }
  for (; !owed_.empty() && written_ < entry; ++written_) owed_.pop_front();
  if (unsyncable_ && *unsyncable_ <= entry) unsyncable_.reset();
  if (!unsyncable_ && owed_.empty()) note_trouble("");
  const bool has_entries = file_ && segments_.back()->bytes > kSegmentMark.size();
  lock.unlock();
  if (has_entries) rotate();

  lock.lock();
  std::vector<std::uint64_t> needless;
  while (!segments_.empty() && segments_.front()->last_use <= entry && segments_.front().use_count() == 1) {
    if (segments_.size() == 1 &&
        file_) {  // emptied in place, if there was no room or descriptor for a new one
      if (segments_.front()->bytes > kSegmentMark.size()) file_->truncate(kSegmentMark.size());
      segments_.front()->bytes = kSegmentMark.size();
      break;
    }
    needless.push_back(segments_.front()->number);
    segments_.pop_front();
  }
  // An older segment that stays may hold the pieces of an entry to come, and must be synced with that.
  if (written_ <= entry && segments_.size() == (file_ ? 1 : 0)) retired_.clear();
  lock.unlock();
  for (const std::uint64_t number : needless) disk.remove(path_of(number));
}

}  // namespace tensorhold
