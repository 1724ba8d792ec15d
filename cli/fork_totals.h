// Adds up the forks that owners report, in little enough memory for millions.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "cli/render/listing.h"
#include "protocol/reports/reports.h"

namespace tensorhold::cli {

class ForkTotals {
 public:
  enum class By : std::uint8_t { kObject, kHolder, kLine, kHolderLineAndOwner };

  explicit ForkTotals(By by) : by_(by) {}

  void add(const std::string& owner, const report::Forks& row);

  std::int64_t forks() const { return total_forks_; }

  // One row for each group, the largest first, in which an object's bytes count once.
  RowSource rows() &&;

 private:
  using Word = const std::string*;  // one of words_

  struct Forks {
    std::string id;  // empty for a sum
    Word owner;
    Word type;
    Word holder;
    Word site;
    std::int64_t count;
    std::int64_t bytes;
    double age_seconds;
    double idle_seconds;
    bool suspect;
  };

  // forks_ from `begin` to `end`.
  struct Group {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::int64_t objects = 0;
    std::int64_t bytes = 0;
  };

  Word word(const std::string& text) { return &*words_.insert(text).first; }
  auto key_of(const Forks& forks) const;
  Value row_of(const Group& group) const;

  By by_;
  std::set<std::string> words_;
  std::deque<Forks> forks_;
  std::vector<Group> groups_;
  std::int64_t total_forks_ = 0;
};

}  // namespace tensorhold::cli
