#include "services/tables/row_snapshot.h"

#include <algorithm>

#include "core/memory_budget.h"

namespace tensorhold {

std::size_t RowSnapshot::room_in_page() const {
  return filling_ ? static_cast<std::size_t>(filling_->ids.size() - filled_)
                  : std::max<std::size_t>(format_.page_bytes / row_bytes(), 1);
}

void RowSnapshot::begin_page() {
  const BudgetScope beside_the_limit(nullptr);  // or a full owner could not be saved
  const auto rows = static_cast<std::int64_t>(std::min(room_in_page(), unsaved.count() + 1));
  const auto columns = [&](std::size_t width) {
    return width > 0 ? std::optional(pool_.empty({rows, static_cast<std::int64_t>(width)}, DType::kFloat32))
                     : std::nullopt;
  };
  filling_ = {pool_.empty({rows}, DType::kInt64), columns(format_.dim),
              columns(format_.floats - format_.dim)};
  if (format_.has_ages) filling_->ages = pool_.empty({rows}, DType::kInt64);
  filled_ = 0;
}

void RowSnapshot::save(std::int64_t id, const float* floats, Time used) {
  if (!filling_) begin_page();
  const auto place_in = [this](const Tensor& column, std::size_t bytes) {
    return column.mutable_data() + static_cast<std::size_t>(filled_) * bytes;
  };
  const auto put = [&](const Tensor& column, const void* from, std::size_t bytes) {
    std::memcpy(place_in(column, bytes), from, bytes);
  };
  const std::int64_t age = (moment - used).count();
  put(filling_->ids, &id, sizeof id);
  put(*filling_->weights, floats, format_.dim * sizeof(float));
  if (filling_->state)
    put(*filling_->state, floats + format_.dim, (format_.floats - format_.dim) * sizeof(float));
  if (filling_->ages) put(*filling_->ages, &age, sizeof age);
  aside_bytes_.store(aside_bytes() + row_bytes(), std::memory_order_relaxed);
  if (++filled_ == filling_->ids.size()) end_page();
}

void RowSnapshot::end_page() {
  Page page = std::exchange(filling_, std::nullopt).value().page();
  for (auto& [name, column] : page) {
    Shape shape = column.shape();
    shape.front() = filled_;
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
    aside_bytes_ -= static_cast<std::size_t>(page[0].second.size()) * row_bytes();
  }
  return page;
}

}  // namespace tensorhold
