// The numbers that name processes, leases, partitions and requests.
#pragma once

#include <cstdint>

namespace tensorhold {

using Incarnation = std::uint64_t;
using HistoryId = std::uint64_t;
using LeaseId = std::uint64_t;
using MemberIndex = std::uint32_t;
using PartitionId = std::uint32_t;
using RequestId = std::uint64_t;

}  // namespace tensorhold
