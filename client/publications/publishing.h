// Publishing versions, and finding the current one.
//
// A version is an ordinary object at the name's home: the publisher puts it, and then has the name point to
// it. Until that one step only the publisher's fork holds it, so a publisher that dies leaves nothing.
#pragma once

#include <optional>
#include <string>

#include "client/state.h"

namespace tensorhold {

inline constexpr std::int64_t kMaxVersion = std::int64_t{1} << 62;

// Without `copy`, the tensors must be left alone until the future is complete.
Future<std::int64_t> start_publish(const Client::State& client, const std::string& name,
                                   const Tensors& tensors, const PublishOptions& options, Site site,
                                   bool copy = false);

Future<std::optional<Snapshot>> start_latest(const Client::State& client, const std::string& name,
                                             const LatestOptions& options, Site site);

// The keys of a published object. Throws kInvalidArgument unless it is a dict of tensors.
std::vector<SetSpec::Key> keys_of_version(const Value& version);

// What an owner answers to op::Latest.
Value describe_version(std::int64_t version, const std::vector<SetSpec::Key>& keys, RRef ref,
                       HistoryId history);

}  // namespace tensorhold
