// The numbers of a table's rows that have gone, from which a new row takes the lowest.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "services/tables/slabs.h"

namespace tensorhold {

// A bit for each number, and above those a bit for each word that is not zero.
class FreeNumbers {
 public:
  bool empty() const { return count_ == 0; }

  RowNumber lowest() const {
    const std::size_t word = first_ * kBits + std::countr_zero(summary_[first_]);
    return static_cast<RowNumber>(word * kBits + std::countr_zero(words_[word]));
  }

  // It is not there yet.
  void insert(RowNumber number) {
    const std::size_t word = number / kBits;
    if (word >= words_.size()) {
      words_.resize(word + 1);
      summary_.resize(word / kBits + 1);
    }
    words_[word] |= bit(number);
    summary_[word / kBits] |= bit(word);
    first_ = count_++ == 0 ? word / kBits : std::min(first_, word / kBits);
  }

  // False if it was not there.
  bool erase(RowNumber number) {
    const std::size_t word = number / kBits;
    if (word >= words_.size() || (words_[word] & bit(number)) == 0) return false;
    words_[word] ^= bit(number);
    if (words_[word] == 0) summary_[word / kBits] ^= bit(word);
    for (--count_; count_ > 0 && summary_[first_] == 0;) ++first_;
    return true;
  }

 private:
  static constexpr std::size_t kBits = 64;
  static std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << (index % kBits); }

  std::vector<std::uint64_t> words_;
  std::vector<std::uint64_t> summary_;
  std::size_t first_ = 0;  // the first word of the summary that is not zero
  std::size_t count_ = 0;
};

}  // namespace tensorhold
