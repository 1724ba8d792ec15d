#include "storage/progress.h"

#include <array>

#include "core/fail.h"
#include "core/text.h"
#include "storage/data_folder.h"
#include "storage/manifest.h"

namespace tensorhold {
namespace {

enum ProgressWord : std::uint8_t {
  kFormatWord,
  kStateWord,
  kBootWord,
  kPathWord,
  kBirthWord,
  kWrittenWord,
  kSyncedWord,
  kProgressWords
};

constexpr std::uint64_t kValueMask = (std::uint64_t{1} << 48) - 1;

// Each word checks itself, since a kill may come between any two stores.
std::uint64_t with_check(std::uint64_t number) {
  const std::uint64_t value = number & kValueMask;
  return value | ~(value ^ value >> 16 ^ value >> 32) << 48;
}

// A copy that is made over the files keeps this one's time, but seldom the folder's too.
std::uint64_t birth_of_both(Disk& disk, const std::string& directory) {
  return disk.birth_of(directory + "/" + kProgressFile) + disk.birth_of(directory + "/" + kJournalFolder);
}

}  // namespace

std::optional<JournalProgress> JournalProgress::read(Disk& disk, const std::string& directory) {
  if (!has_entry(disk, directory, kProgressFile)) return std::nullopt;
  const std::string path = directory + "/" + kProgressFile;
  std::array<std::uint64_t, kProgressWords> words{};
  if (disk.size_of(path) >= sizeof words) disk.read(path, 0, std::as_writable_bytes(std::span(words)));
  for (std::uint64_t& word : words) {
    if (with_check(word) != word) throw invalid_argument("'{}' is damaged", printable(path));
    word &= kValueMask;
  }
  if (words[kFormatWord] > kFormat) {
    throw conflict("'{}' has format {}, and this release reads up to {}; use the release that wrote it",
                   printable(path), words[kFormatWord], kFormat);
  }
  const auto is = [&words](ProgressWord word, std::uint64_t value) {
    return words[word] == (value & kValueMask);
  };
  const std::uint64_t birth = birth_of_both(disk, directory);
  return JournalProgress{.state = static_cast<State>(words[kStateWord] % 4),
                         .written = words[kWrittenWord],
                         .synced = words[kSyncedWord],
                         .same_boot = !is(kBootWord, 0) && is(kBootWord, disk.boot()),
                         .is_copy = is(kPathWord, stable_hash(path)) && birth != 0 && !is(kBirthWord, 0) &&
                                    !is(kBirthWord, birth)};
}

std::string JournalProgress::doubt(std::uint64_t last) const {
  if (state == State::kUnjournaled) return "the last run kept no journal, and did not stop cleanly";
  if (last < last_told())
    return fmt::format("it had come to entry {}, and only {} can be read", last_told(), last);
  if (state == State::kWriting && !same_boot) return "the machine went down before the journal was synced";
  return is_copy ? "a copy has taken the place of the data directory, and may be an old one" : "";
}

ProgressFile::ProgressFile(Disk& disk, const std::string& directory, JournalProgress::State state,
                           std::uint64_t last)
    : disk_(&disk), path_(directory + "/" + kProgressFile) {
  constexpr std::size_t kBytes = kProgressWords * sizeof(std::uint64_t);
  if (disk.identity_of(path_) == 0 || disk.size_of(path_) < kBytes) {
    // Valid from the start, and such that a crash right now counts as a loss only if there was anything to
    // lose.
    std::array<std::uint64_t, kProgressWords> first{};
    first.fill(with_check(0));
    first[kStateWord] = with_check(static_cast<std::uint64_t>(JournalProgress::State::kClosed));
    first[kWrittenWord] = with_check(last);
    replace_file(disk, directory, kProgressFile, {reinterpret_cast<const char*>(first.data()), kBytes});
  }
  identity_ = disk.identity_of(path_);
  words_ = disk.map(path_, kProgressWords);
  set_written(last);
  set_synced(last);
  words_->store(kFormatWord, with_check(kFormat));
  words_->store(kBootWord, with_check(disk.boot()));
  words_->store(kPathWord, with_check(stable_hash(path_)));
  words_->store(kBirthWord, with_check(birth_of_both(disk, directory)));
  words_->store(kStateWord, with_check(static_cast<std::uint64_t>(state)));
  words_->sync();
}

void ProgressFile::set_written(std::uint64_t entry) { words_->store(kWrittenWord, with_check(entry)); }

void ProgressFile::set_synced(std::uint64_t entry) { words_->store(kSyncedWord, with_check(entry)); }

void ProgressFile::close(std::uint64_t last) {
  set_written(last);
  words_->store(kStateWord, with_check(static_cast<std::uint64_t>(JournalProgress::State::kClosed)));
  words_->sync();
}

}  // namespace tensorhold
