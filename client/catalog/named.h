// Creating, opening and dropping named objects.
//
// Note [One winner]
// A name's home grants one claim at a time, with a random generation. The claim lasts while the creator
// keeps the reply's receipt and its lease. The creator writes the shards, and commits at the home, which
// refuses if the claim has lapsed. Shards are stored by generation, so a loser's late write spoils nothing.
//
// Shards that were never committed are listed *before* the commit or the unnaming, and removed
// by generation after it. That step proves that nothing listed can still win; a list made after it could
// have the shards of a later creator.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/scatter.h"
#include "tensorhold/parameters.h"
#include "tensorhold/table.h"

namespace tensorhold {

// The tensors of `init` must be left alone until the future is complete.
Future<ParameterSet> open_set(const std::shared_ptr<Holder>& holder, const std::string& name,
                              std::optional<Tensors> init, const ParameterOptions& options);

Future<Table> open_table(const std::shared_ptr<Holder>& holder, const std::string& name,
                         const TableOptions& options);

Future<> drop_name(std::shared_ptr<Holder> holder, std::string name, Timeout timeout);

// --- The steps of a creation, for those who bring the shards themselves ---

using Shards = std::vector<std::pair<PartitionId, std::uint64_t>>;  // partition and generation

// Neither fails, and neither waits long for any owner.
Future<Shards> list_shards(Holder& holder, const std::string& name, Time deadline);
Future<> tidy(Holder& holder, const std::string& name, const Shards& shards);

// `written` has succeeded. Gives, by partition, what tells a shard that is lost from one that was dropped.
Future<std::vector<Incarnation>> commit(Holder& holder, const ObjectKey& set, const Scatter& written,
                                        Time deadline);

}  // namespace tensorhold
