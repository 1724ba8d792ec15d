#include "services/tables/row_snapshot.h"

#include <algorithm>

#include "core/memory_budget.h"

namespace tensorhold {

std::size_t RowSnapshot::room_in_page() const {
  return filling_ ? static_cast<std::size_t>(filling_->ids.size()) - filled_
                  : std::max<std::size_t>(page_bytes_ / columns_.row_bytes(), 1);
}

void RowSnapshot::begin_page() {
  const BudgetScope beside_the_limit(nullptr);  // or a full owner could not be saved
  const auto rows = static_cast<std::int64_t>(std::min(room_in_page(), unsaved.count() + 1));
  filling_ = columns_.make_page(rows, pool_);
  filled_ = 0;
}

void RowSnapshot::end_page() {
  Page page = std::exchange(filling_, std::nullopt).value().page();
  for (auto& [name, column] : page) {
    Shape shape = column.shape();
    shape.front() = static_cast<std::int64_t>(filled_);
    column = Tensor(column.storage(), 0, column.dtype(), std::move(shape));
  }
  ready_.push_back(std::move(page));
}

std::optional<Page> RowSnapshot::take_page() {
  if (ready_.empty() && filling_ && unsaved.count() == 0) end_page();
  if (ready_.empty()) return std::nullopt;
  Page page = std::move(ready_.front());
  ready_.pop_front();
  if (page.size() > 1 && page[1].first == "weights") {
    aside_bytes_ -= static_cast<std::size_t>(page[0].second.size()) * columns_.row_bytes();
  }
  return page;
}

}  // namespace tensorhold
