#include "services/admin/request_counts.h"

namespace tensorhold {
namespace {

// Why a push was rejected.
constexpr std::string_view kNotFinitePush = "not_finite";
constexpr std::string_view kMalformedPush = "malformed";
constexpr std::string_view kStalePush = "stale";

}  // namespace

RequestCounts::RequestCounts() {
  counters_.pushes_rejected = {{kNotFinitePush, 0}, {kMalformedPush, 0}, {kStalePush, 0}};
}

Answer RequestCounts::serve(const IncomingPtr& /*incoming*/, const op::CountRejectedPush& rejected) {
  ++counters_.pushes_rejected[rejected.reason == op::CountRejectedPush::Reason::kNotFinite ? kNotFinitePush
                                                                                           : kMalformedPush];
  return {};
}

void RequestCounts::on_answered(const IncomingRequest& incoming, const Answer& answer, const Error* failure,
                                Time now) {
  --active_;
  counters_.received_bytes += incoming.request().payload_bytes;
  counters_.sent_bytes += answer.payload.bytes();
  // An object that holds a failure is made all the same.
  const auto* created = std::get_if<result::Created>(&answer.result);
  if (created != nullptr && created->failure) failure = &*created->failure;

  MethodStats& stats = counters_.methods[incoming.traits.method];
  ++stats.by_code[failure != nullptr ? name_of(failure->code()) : "OK"];
  stats.seconds.add(to_seconds(now - incoming.arrived));

  if (failure == nullptr || incoming.traits.effect != Effect::kPushes) return;
  if (failure->code() == Code::kInvalidArgument) ++counters_.pushes_rejected[kMalformedPush];
  if (failure->code() == Code::kStale) ++counters_.pushes_rejected[kStalePush];
}

}  // namespace tensorhold
