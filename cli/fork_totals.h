// Adds up the forks that owners report, in little enough memory for millions.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "cli/render/listing.h"
#include "protocol/ids.h"
#include "protocol/reports/reports.h"

namespace tensorhold::cli {

class ForkTotals {
 public:
  enum class By : std::uint8_t { kObject, kHolder, kLine, kHolderLineAndOwner };

  explicit ForkTotals(By by) : by_(by) {}
  ForkTotals(ForkTotals&&) = default;  // a copy would point to the original's labels

  // Adds the rows whose labels are `wanted`. Throws kConflict if the page's columns do not fit together.
  void add(const std::string& owner, const report::ForkPage& page,
           const std::function<bool(const report::ForkLabel&)>& wanted);

  std::int64_t forks() const { return total_forks_; }

  // One row for each group, the largest first, in which an object's bytes count once.
  RowSource rows() &&;

 private:
  struct Label {
    friend auto operator<=>(const Label&, const Label&) = default;

    std::string owner;
    std::string holder;
    std::string site;
    std::string type;
    bool suspect;
  };

  struct Forks {
    const Label* label;  // one of labels_
    ObjectId id;         // zeros for a sum
    std::int64_t count;
    std::int64_t bytes;
    double age_seconds;
    double idle_seconds;
  };

  // forks_ from `begin` to `end`.
  struct Group {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::int64_t objects = 0;
    std::int64_t bytes = 0;
  };

  static std::strong_ordering compare_objects(const Forks& a, const Forks& b);
  std::strong_ordering compare_groups(const Forks& a, const Forks& b) const;
  void fill(Dict& row, const Group& group) const;
  void fill(List& words, const Group& group, std::string Label::* word) const;

  By by_;
  std::set<Label> labels_;
  std::deque<Forks> forks_;
  std::vector<Group> groups_;
  std::int64_t total_forks_ = 0;
};

}  // namespace tensorhold::cli
