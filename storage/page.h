// A page: some of a shard's numbers, as named tensors. It is one file on disk, and one message on the wire. A
// page does not name an owner, so pages can be dealt out to a cluster of any size.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensor/formats/safetensors.h"
#include "tensor/optim/step.h"
#include "tensorhold/value.h"

namespace tensorhold {

// A few milliseconds of copying, and enough for a disk or a network to reach its rate.
inline constexpr std::size_t kPageBytes = std::size_t{16} << 20;

// What a run takes beside its numbers while it is saved, in names, views and a header.
inline constexpr std::size_t kBytesPerRun = std::size_t{4} << 10;

using Page = NamedTensors;

// Gives a shard's pages to its argument, one at a time.
using PageSource = std::function<void(const std::function<void(const Page&)>&)>;

Value to_value(const Page& page);
Page to_page(const Value& value);  // throws kInvalidArgument

// Some elements of one key of a set, with their optimizer state. Its tensors are flat, and equally long.
struct Run {
  // A view of the elements from `begin` to `end` of the key, which the run has.
  Run between(std::int64_t begin, std::int64_t end) const;

  std::int64_t end() const { return first + weights.size(); }
  std::size_t bytes() const { return weights.bytes() + state.bytes() + (sum ? sum->bytes() : 0); }

  template <class Self, class F>
  static void for_each_tensor(Self& run, F visit) {
    visit(run.weights);
    for (auto& moment : run.state.moments) {
      if (moment) visit(*moment);
    }
    if (run.sum) visit(*run.sum);
  }

  std::string key;
  std::int64_t first = 0;
  Tensor weights;
  OptimizerState state;
  std::optional<Tensor> sum;  // of an open round's gradients, scaled
};

// A view of `count` elements of a contiguous tensor.
Tensor elements_of(const Tensor& tensor, std::int64_t first, std::int64_t count);

// Views of the runs, cut where a page is full.
std::vector<Page> pages_of(const std::vector<Run>& runs, std::size_t page_bytes = kPageBytes);
std::vector<Run> runs_of(const Page& page);  // throws kInvalidArgument

// The slices of the staged call that has that place in its record.
struct StagedPage {
  static bool is_one(const Page& page);
  static StagedPage from(const Page& page);  // throws kInvalidArgument
  Page page() const;

  std::size_t place = 0;
  std::map<std::uint32_t, Tensor> slices;
};

// The only tensor of a page with the ids of rows that have gone since the earlier pages.
inline constexpr const char* kRemovedIds = "removed";
inline bool is_of_removed_rows(const Page& page) { return page.size() == 1 && page[0].first == kRemovedIds; }

// Rows of a table, ids that have not been admitted yet, or removals. Each tensor is contiguous, with one item
// for each id.
struct RowPage {
  static RowPage from(const Page& page);  // throws kInvalidArgument
  Page page() const;

  // A copy of the items at `places`.
  RowPage pick(const std::vector<std::int64_t>& places) const;

  Tensor ids;
  std::optional<Tensor> weights;  // float32, whatever the table's dtype
  std::optional<Tensor> state;
  std::optional<Tensor> ages;    // nanoseconds since their last use, if the table keeps track
  std::optional<Tensor> pulls;   // for ids not yet admitted, which have no other column
  std::optional<Tensor> usage;   // see Usage
  std::optional<Tensor> stamps;  // of their last changes; see Note [Changes]
  std::optional<Tensor> gone;    // the stamps of removals, which have no other column
};

}  // namespace tensorhold
