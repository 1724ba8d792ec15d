#include "tensorhold/table.h"

#include <xxhash.h>

#include <algorithm>

#include "client/tables/row_transfer.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "protocol/specs/table_spec.h"
#include "tensor/optim/row_initializer.h"

namespace tensorhold {
namespace {

Future<Tensor> start_pull(const Table& table, const Tensor& ids, const RowPullOptions& options) {
  return start_row_pull(*state_of(table)->holder, {{table, ids, options.out}},
                        {options.dtype, options.create, options.timeout})
      .then([](const Future<std::vector<Tensor>>& done) { return done.get().front(); });
}

}  // namespace

const std::string& Table::name() const { return state_->id.name; }
std::int64_t Table::dim() const { return state_->dim; }
DType Table::dtype() const { return state_->spec.table.value().dtype; }
Eviction Table::evict() const { return state_->spec.table.value().evict; }
std::uint64_t Table::generation() const { return state_->id.generation; }
bool Table::is_mirror() const { return state_->spec.is_mirror(); }
bool Table::created() const { return state_->created; }
std::optional<Optimizer> Table::optimizer() const { return state_->tunables().optimizer; }
std::int64_t Table::admit_after() const { return state_->tunables().table.value().admit_after; }
std::optional<Duration> Table::ttl() const { return state_->tunables().table.value().ttl; }
std::optional<std::int64_t> Table::max_rows() const { return state_->tunables().table.value().max_rows; }
const Initializer& Table::initializer() const { return state_->spec.table.value().init; }
std::uint64_t Table::salt() const { return state_->spec.table.value().salt; }

Tensor Table::pull(const Tensor& ids, const RowPullOptions& options) const {
  return state_->holder->requester().run([&] { return start_pull(*this, ids, options); });
}

Future<Tensor> Table::pull_async(const Tensor& ids, const RowPullOptions& options) const {
  return state_->holder->requester().watch(start_pull(*this, ids, options));
}

void Table::push(const Tensor& ids, const Tensor& gradients, Timeout timeout) const {
  push(ids, gradients, {}, timeout);
}

void Table::push(const Tensor& ids, const Tensor& gradients, const Optimizer::Settings& settings,
                 Timeout timeout) const {
  state_->holder->requester().run(
      [&] { return start_row_push(*state_->holder, {{*this, ids, gradients, settings}}, timeout); });
}

Future<> Table::push_async(const Tensor& ids, const Tensor& gradients, Timeout timeout) const {
  return push_async(ids, gradients, {}, timeout);
}

Future<> Table::push_async(const Tensor& ids, const Tensor& gradients, const Optimizer::Settings& settings,
                           Timeout timeout) const {
  return state_->holder->requester().watch(
      start_row_push(*state_->holder, {{*this, ids, gradients, settings}}, timeout));
}

void Table::assign(const Tensor& ids, const Tensor& rows, Timeout timeout) const {
  state_->holder->requester().run([&] { return start_row_assign(*this, ids, rows, timeout); });
}

std::int64_t Table::remove(const Tensor& ids, Timeout timeout) const {
  return state_->holder->requester().run([&] { return start_row_removal(*this, ids, timeout); });
}

std::int64_t Table::size(Timeout timeout) const {
  return state_->holder->requester().run([&] { return start_row_count(*this, timeout); });
}

void Table::configure(const Optimizer::Settings& changes, Timeout timeout) const {
  state_->configure(changes, timeout);
}

Tensor initial_rows(const Initializer& init, std::uint64_t salt, std::int64_t dim, const Tensor& ids,
                    DType stored) {
  check_row_dtype(stored);
  check_initializer(init, stored);
  check_dim(dim);
  if (!is_integer(ids.dtype())) throw invalid_argument("ids must be integers, not {}", name_of(ids.dtype()));
  Shape shape = ids.shape();
  shape.push_back(dim);
  Tensor rows = Tensor::empty(std::move(shape), DType::kFloat32);
  const Tensor on_host = ids.to({});
  const std::vector<std::int64_t> numbers = joined_ids({&on_host, 1});
  const RowInitializer initializer(init, salt);
  const auto width = static_cast<std::size_t>(dim);
  const std::span<float> floats = rows.mutable_values<float>();
  for (std::size_t i = 0; i < numbers.size(); ++i)
    initializer.fill(numbers[i], floats.subspan(i * width, width));
  if (stored != DType::kFloat32) rows = rows.cast(stored).cast(DType::kFloat32);
  return rows;
}

Tensor hash_ids(const std::vector<std::string>& strings) {
  const Tensor ids = Tensor::empty({std::ssize(strings)}, DType::kInt64);
  std::ranges::transform(strings, ids.mutable_values<std::int64_t>().begin(), [](const std::string& text) {
    return static_cast<std::int64_t>(XXH3_64bits(text.data(), text.size()));
  });
  return ids;
}

}  // namespace tensorhold
