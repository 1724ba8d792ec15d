#include "protocol/submission.h"

#include "core/fail.h"
#include "core/internals.h"
#include "core/recycling.h"
#include "protocol/codec/body.h"
#include "tensor/streams/feed.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

class SubmittedOperation final : public OutgoingRequest {
 public:
  SubmittedOperation(Operation&& operation, PartitionId partition)
      : operation_(std::move(operation)), partition_(partition) {
    head = make_recycled<Packet>();
    head->body.emplace<Request>();
    has_spans = !std::holds_alternative<op::RecordSpans>(operation_);  // it only collects those of others
    request().body = encode_operation(operation_, partition_);
    handling = static_cast<const Handling&>(traits_of(operation_));
  }

  Future<Response> response() const { return promise_.future(); }

  void take_contents_from(const Future<Contents>& late) {
    late_contents = late.then([partition = partition_](const Future<Contents>& done) {
      done.get();
      Contents& contents = *state_of(done)->value;
      return LateContents{encode_operation(contents.operation, partition), std::move(contents.payload),
                          std::move(contents.sink)};
    });
  }

  void complete() override {
    if (error) return promise_.set_error(*std::exchange(error, std::nullopt));
    Result result = decode_result(reply);
    if (const auto* unreadable = std::get_if<Error>(&result)) return promise_.set_error(*unreadable);
    const bool filled_sink = reply.payload_bytes > 0 && !data;
    promise_.set_value({std::move(result), std::move(data), filled_sink, missed_sink, incarnation, lease,
                        history, std::move(receipt)});
  }

 private:
  Operation operation_;  // `handling` refers to it
  const PartitionId partition_;
  Promise<Response> promise_;
};

}  // namespace

void Submission::stage() {
  if (std::exchange(is_staged, true)) return;
  const auto check = [](const Tensor& tensor, auto) { require_usable_memory(tensor.data()); };
  payload.for_each_run(check);
  if (sink) sink->for_each_run(check);
  try {
    if (!device.is_host()) require_not_captured(Stream::current(device));
    payload.stage_reads();
    if (!sink || !sink->feeds().empty()) return;
    sink->stage_writes();
    for (const auto& feed : sink->feeds()) payload.hold(feed->room());
  } catch (const Error& fault) {
    throw fault.at("", Outcome::kNotRun);
  }
}

Submitted submit(Requester& requester, Destination to, Submission&& submission) {
  requester.require_open();
  Call call;
  Future<Response> response = call.add(to, std::move(submission));
  return {std::move(call).submit(requester), std::move(response)};
}

Future<Response> Call::add(Destination to, Submission&& submission) {
  invariant(to.is_partition == (traits_of(submission.operation).scope == Scope::kToPartition),
            "operations on named objects, and only those, go through the router");
  submission.stage();
  auto call =
      std::make_unique<SubmittedOperation>(std::move(submission.operation), to.is_partition ? to.index : 0);
  call->request().file = submission.site.file;
  call->request().line = submission.site.line;
  call->copied_bytes = submission.copied ? submission.payload.bytes() - submission.payload.gpu_bytes() : 0;
  call->staged_bytes = submission.payload.gpu_bytes() + submission.late_bytes;
  call->holds_barrier = submission.holds_barrier;
  call->unhurried = submission.unhurried;
  call->paced = submission.paced;
  call->reads = submission.reads;
  call->open_read = std::move(submission.open_read);
  call->is_patient = submission.is_patient;
  call->advice = submission.advice;
  call->device = submission.device;
  call->payload = std::move(submission.payload);
  call->sink = std::move(submission.sink);
  call->deadline = submission.deadline;
  if (submission.late_contents) call->take_contents_from(*submission.late_contents);
  Future<Response> response = call->response();
  call->to = to;
  requests_.push_back(std::move(call));
  return response;
}

}  // namespace tensorhold
