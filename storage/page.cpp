#include "storage/page.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <map>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

// Keeps a page's header small, however small the runs.
constexpr std::size_t kMaxRunsPerPage = 1024;

constexpr std::array<std::string_view, 3> kMoments = {"moment0", "moment1", "moment2"};
constexpr std::int64_t kMaxCount = std::int64_t{1} << 62;

struct Column {
  std::string_view name;
  std::optional<Tensor> RowPage::* field;
  DType dtype;
  std::size_t rank;
};
constexpr std::array kColumns = {Column{"weights", &RowPage::weights, DType::kFloat32, 2},
                                 Column{"state", &RowPage::state, DType::kFloat32, 2},
                                 Column{"ages", &RowPage::ages, DType::kInt64, 1},
                                 Column{"pulls", &RowPage::pulls, DType::kInt64, 1},
                                 Column{"usage", &RowPage::usage, DType::kInt64, 1},
                                 Column{"stamps", &RowPage::stamps, DType::kInt64, 1},
                                 Column{"gone", &RowPage::gone, DType::kInt64, 1}};

Error strange(const std::string& name) {
  return invalid_argument("a page has a tensor '{:.200}' that does not belong there", printable(name));
}

Tensor aligned(const Tensor& tensor) { return tensor.contiguous() ? tensor : tensor.clone(); }

void add(Page& page, const Run& run) {
  const auto add_field = [&](std::string_view field, Tensor tensor) {
    page.emplace_back(fmt::format("{}/{}/{}", field, run.first, run.key), std::move(tensor));
  };
  add_field("weights", run.weights);
  for (std::size_t i = 0; i < kMoments.size(); ++i) {
    if (run.state.moments[i]) add_field(kMoments[i], *run.state.moments[i]);
  }
  if (run.sum) add_field("sum", *run.sum);
  if (run.state.steps > 0)
    add_field("steps", Tensor::of<std::int64_t>({run.state.steps, run.state.has_momentum}));
}

// False if a run has no such field.
bool set_field(Run& run, std::string_view field, const Tensor& tensor) {
  if (tensor.shape().size() != 1) return false;
  if (field == "weights") {
    run.weights = tensor;
    return true;
  }
  if (field == "steps") {
    const auto counts = tensor.values<std::int64_t>();
    if (counts.size() != 2 || counts[0] < 0 || counts[0] > kMaxCount) return false;
    run.state.steps = counts[0];
    run.state.has_momentum = counts[1] != 0;
    return true;
  }
  const auto moment = static_cast<std::size_t>(std::ranges::find(kMoments, field) - kMoments.begin());
  if (moment == kMoments.size() && field != "sum") return false;
  (field == "sum" ? run.sum : run.state.moments.at(moment)) = tensor;
  return true;
}

Tensor items_at(const Tensor& tensor, const std::vector<std::int64_t>& places) {
  Shape shape = tensor.shape();
  const auto items = static_cast<std::size_t>(std::exchange(shape.front(), std::ssize(places)));
  const Tensor picked = Tensor::empty(std::move(shape), tensor.dtype());
  if (picked.size() == 0) return picked;
  const std::size_t width = tensor.bytes() / items;
  std::byte* const to = picked.mutable_data();
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::memcpy(to + i * width, tensor.data() + static_cast<std::size_t>(places[i]) * width, width);
  }
  picked.freeze();
  return picked;
}

}  // namespace

Value to_value(const Page& page) { return Dict(page.begin(), page.end()); }

Page to_page(const Value& value) {
  Page page;
  for (const auto& [name, tensor] : value.as<Dict>()) page.emplace_back(name, tensor.as<Tensor>());
  return page;
}

// --- Sets ---

Tensor elements_of(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  const auto start = static_cast<std::size_t>(tensor.data() - tensor.storage()->data());
  return {tensor.storage(),
          start + static_cast<std::size_t>(first) * size_of(tensor.dtype()),
          tensor.dtype(),
          {count}};
}

Run Run::between(std::int64_t begin, std::int64_t end) const {
  Run view = *this;
  view.first = begin;
  for_each_tensor(view, [&](Tensor& tensor) { tensor = elements_of(tensor, begin - first, end - begin); });
  return view;
}

std::vector<Page> pages_of(const std::vector<Run>& runs, std::size_t page_bytes) {
  std::vector<Page> pages;
  std::size_t room = 0;
  std::size_t count = 0;
  for (const Run& run : runs) {
    const std::size_t width = run.bytes() / static_cast<std::size_t>(run.weights.size());
    for (std::int64_t begin = run.first; begin < run.end(); ++count) {
      // A run that fits a page is not cut.
      const std::size_t left = static_cast<std::size_t>(run.end() - begin) * width;
      if (left > room || count == kMaxRunsPerPage) {
        pages.emplace_back();
        room = std::max(page_bytes, width);
        count = 0;
      }
      const std::size_t taken = std::min(left, room) / width;
      const Run piece = run.between(begin, begin + static_cast<std::int64_t>(taken));
      add(pages.back(), piece);
      room -= taken * width;
      begin = piece.end();
    }
  }
  return pages;
}

std::vector<Run> runs_of(const Page& page) {
  std::map<std::pair<std::string, std::int64_t>, Run> found;
  for (const auto& [name, tensor] : page) {
    const std::size_t slash = name.find('/');
    if (slash == std::string::npos) throw strange(name);
    std::int64_t first = -1;
    const char* const end = name.data() + name.size();
    const char* const rest = std::from_chars(name.data() + slash + 1, end, first).ptr;
    if (first < 0 || first > kMaxCount || rest == end || *rest != '/') throw strange(name);

    const std::string key(rest + 1, end);
    Run& run = found.try_emplace({key, first}, Run{key, first}).first->second;
    if (!set_field(run, std::string_view(name).substr(0, slash), aligned(tensor))) throw strange(name);
  }
  std::vector<Run> runs;
  for (auto& [place, run] : found) {
    Run::for_each_tensor(run, [&weights = run.weights](const Tensor& tensor) {
      if (weights.size() == 0 || tensor.size() != weights.size() || tensor.dtype() != weights.dtype())
        throw invalid_argument("a page's weights do not match their state");
    });
    runs.push_back(std::move(run));
  }
  return runs;
}

// --- Tables ---

bool StagedPage::is_one(const Page& page) {
  return !page.empty() && page.front().first.starts_with("staged/");
}

StagedPage StagedPage::from(const Page& page) {
  StagedPage staged;
  for (const auto& [name, tensor] : page) {
    std::uint32_t slice = 0;
    // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion): the numbers are checked by
    // their users
    if (std::sscanf(name.c_str(), "staged/%9zu/%9u", &staged.place, &slice) != 2)
      throw invalid_argument("a page mixes a staged call with something else");
    staged.slices.emplace(slice, tensor);
  }
  return staged;
}

Page StagedPage::page() const {
  Page page;
  for (const auto& [slice, tensor] : slices)
    page.emplace_back(fmt::format("staged/{}/{}", place, slice), tensor);
  return page;
}

RowPage RowPage::from(const Page& page) {
  const auto ids = std::ranges::find(page, "ids", &Page::value_type::first);
  if (ids == page.end() || ids->second.dtype() != DType::kInt64 || ids->second.shape().size() != 1) {
    throw invalid_argument("a table's page has no ids");
  }
  RowPage rows{aligned(ids->second)};
  for (const auto& [name, tensor] : page) {
    if (name == "ids") continue;
    const auto column = std::ranges::find(kColumns, name, &Column::name);
    if (column == kColumns.end() || tensor.dtype() != column->dtype ||
        tensor.shape().size() != column->rank || tensor.shape().front() != rows.ids.size()) {
      throw strange(name);
    }
    rows.*column->field = aligned(tensor);
  }
  if (std::ranges::count(std::array{!!rows.weights, !!rows.pulls, !!rows.gone}, true) != 1)
    throw invalid_argument("a table's page has no rows");
  return rows;
}

Page RowPage::page() const {
  Page page = {{"ids", ids}};
  for (const Column& column : kColumns) {
    if (const std::optional<Tensor>& tensor = this->*column.field) page.emplace_back(column.name, *tensor);
  }
  return page;
}

RowPage RowPage::pick(const std::vector<std::int64_t>& places) const {
  RowPage picked{items_at(ids, places)};
  for (const Column& column : kColumns) {
    if (const std::optional<Tensor>& tensor = this->*column.field)
      picked.*column.field = items_at(*tensor, places);
  }
  return picked;
}

}  // namespace tensorhold
