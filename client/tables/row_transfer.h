// Calls on tables: their arguments checked whole, then cut into one request for each partition. None of these
// waits, except for room among the pending requests; a bad argument throws at once.
#pragma once

#include <vector>

#include "rref/holder/holder.h"
#include "tensorhold/table.h"

namespace tensorhold {

Future<std::vector<Tensor>> start_row_pull(Holder& holder, const std::vector<TablePull>& pulls,
                                           const PullManyOptions& options);
Future<> start_row_push(Holder& holder, const std::vector<TablePush>& pushes, Timeout timeout);
Future<> start_row_assign(const Table& table, const Tensor& ids, const Tensor& rows, Timeout timeout);

// The futures have the number of rows removed, and stored.
Future<std::int64_t> start_row_removal(const Table& table, const Tensor& ids, Timeout timeout);
Future<std::int64_t> start_row_count(const Table& table, Timeout timeout);

}  // namespace tensorhold
