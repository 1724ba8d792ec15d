// What requests ask and replies say, as plain structs.
//
// To add an operation, change the three files of its family in protocol/operations/: give it a member in the
// schema's union, a struct with traits() and a place in the header's Family, and a write() and a case in the
// codec. The compiler then names whatever is missing, the owner's handler included.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/operations/admin.h"
#include "protocol/operations/catalog.h"
#include "protocol/operations/checkpoints.h"
#include "protocol/operations/functions.h"
#include "protocol/operations/publications.h"
#include "protocol/operations/references.h"
#include "protocol/operations/replicas.h"
#include "protocol/operations/sets.h"
#include "protocol/operations/tables.h"
#include "tensorhold/error.h"

namespace tensorhold {

namespace op {
// What an owner makes of a body that it cannot read. The request takes its number, and fails.
struct Unreadable {
  std::string reason;

  static Traits traits() {
    return {"unreadable", "", kReader, kToProcess, kReads, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

template <class... Families>
struct Joined;
template <class... All>
struct Joined<Family<All...>> {
  using Variant = std::variant<All...>;
};
template <class... First, class... Second, class... Rest>
struct Joined<Family<First...>, Family<Second...>, Rest...> : Joined<Family<First..., Second...>, Rest...> {};
}  // namespace op

using Operation = op::Joined<op::Family<op::Unreadable>, op::ReferenceFamily, op::FunctionFamily,
                             op::CatalogFamily, op::SetFamily, op::TableFamily, op::PublicationFamily,
                             op::CheckpointFamily, op::AdminFamily, op::ReplicaFamily>::Variant;

// The traits refer to `operation`, and last only while it is unchanged.
Traits traits_of(const Operation& operation);
Traits traits_of(Operation&&) = delete;

namespace result {
struct Done {};
struct Created {
  std::optional<Error> failure;
};
struct Opened {
  std::uint64_t generation = 0;
  SetSpec spec;
  std::vector<Incarnation> incarnations;
};
using Number = std::uint64_t;
using Numbers = std::vector<std::uint64_t>;
}  // namespace result

using Result = std::variant<result::Done, Error, WireValue, result::Created, result::Number, result::Numbers,
                            ObjectId, result::Opened>;

template <class... Kinds, class Variant>
bool is_one_of(const Variant& variant) {
  return (std::holds_alternative<Kinds>(variant) || ...);
}

}  // namespace tensorhold
