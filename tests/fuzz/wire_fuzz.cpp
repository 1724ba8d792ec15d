// A peer with a good lease sends any frames. The owner goes on serving, and starts again from its disk.
//
// Few random bytes are a message, and fewer name anything that exists. So the input is a list of steps, each
// a sample message with some bytes replaced, or a raw frame.
//
// An input is read from its end: one byte for the number of owners, and then at least four for each step. The
// second of those is the sample's place in sample_frames(), so the seeds must follow when that list shifts.
#include <fuzzer/FuzzedDataProvider.h>

#include "fuzz/target.h"
#include "sim/world.h"
#include "support/messages.h"
#include "support/operations.h"
#include "transport/message.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

constexpr Incarnation kOrigin = 21;  // of the samples' references
constexpr RegionId kRegion = 51;     // and of their places

WireValue one_tensor(const char* key, DType dtype, std::int64_t count) {
  return {node::Container{node::Container::Kind::kDict, 1}, key, node::Array{dtype, {count}}};
}

Data request_for(const Operation& operation) {
  return packet_of(Request{1, encode_operation(operation), kSamplePayloadBytes, true});
}

const std::vector<std::string>& sample_frames() {
  static const std::vector<std::string> frames = [] {
    std::vector<Message> messages = sample_messages();
    for (const Operation& operation : sample_operations()) messages.emplace_back(request_for(operation));
    const Record record{.id = {"loaded", 43}, .spec = sample_spec()};
    for (const Operation& operation : std::vector<Operation>{
             op::Put{one_tensor("w", DType::kFloat32, 12)}, op::Offer{"policy"},
             op::Load{to_json(record), one_tensor("weights/0/w", DType::kFloat32, 12), true},
             op::SetRequest{{"sync", 35}, op::SetRequest::Action::kPush, {{0}}, {{0}}},
             op::Rows{op::Rows::Action::kPull, {{{"users", 33}, 6}}},
             op::Rows{op::Rows::Action::kPush, {{{"users", 33}, 2, DType::kFloat64}}},
             op::Checkpoint{op::Checkpoint::Action::kCheck, "tag", 42}, op::Dump(),
             op::ReadState{{"mlp", 31}, false, 0, 1}, op::ReadState{{"users", 33}, true},
             op::WriteState{{"mlp", 31}, op::WriteState::Action::kBegin, 1, 2},
             op::WriteState{{"mlp", 31},
                            op::WriteState::Action::kFinish,
                            1,
                            2,
                            one_tensor("weights/0/w", DType::kFloat32, 12)},
             op::WriteState{{"mlp", 31}, op::WriteState::Action::kInstall, 1}}) {
      messages.emplace_back(request_for(operation));
    }
    const Place place{kRegion, 16, kSamplePayloadBytes};
    const op::SetRequest push{{"mlp", 31}, op::SetRequest::Action::kPush, {{0}}, {{0}}};
    messages.emplace_back(packet_of(Request{.id = 1,
                                            .body = encode_operation(push),
                                            .payload_bytes = place.bytes,
                                            .lent = {place},
                                            .sink = {place}}));
    const WireValue holds_itself = {node::Container{node::Container::Kind::kList, 2},
                                    node::Array{DType::kFloat32, {12}}, WireRef{0, {kOrigin, 1}}};
    messages.emplace_back(request_for(op::Put{holds_itself}));

    std::vector<std::string> encoded;
    for (const Message& message : messages) encode(message, encoded.emplace_back());
    return encoded;
  }();
  return frames;
}

class Peer {
 public:
  explicit Peer(sim::World& world) : world_(world), process_(world.start_client("peer")) {
    world.tap = [this](const sim::Process&, const sim::Process& to, const Message& message) {
      if (&to != &process_) return true;
      if (const auto* welcome = std::get_if<Welcome>(&message); welcome != nullptr && lease_ == 0)
        lease_ = welcome->lease;
      if (const auto* data = std::get_if<Data>(&message)) received_ = data->number;
      if (const auto* reply = reply_in(message); reply != nullptr && reply->held) {
        const Result result = decode_result(*reply);
        if (const auto* claim = std::get_if<result::Number>(&result)) generation_ = *claim;
      }
      return false;
    };
    send(Hello{.origin = kOrigin, .term = 1, .ttl = 10s, .holder = "peer"}, false);
  }

  // Unless it goes `as_it_is`, a message gets the numbers that make the owner take it.
  void send(Message message, bool as_it_is) {
    std::visit(
        [&](auto& any) {
          if constexpr (requires { any.lease; }) any.lease = as_it_is ? any.lease : lease_;
        },
        message);
    if (auto* data = std::get_if<Data>(&message); data != nullptr && !as_it_is) {
      Packet packet = *data->packet;
      data->number = ++sent_;
      data->ack = received_;
      if (auto* request = std::get_if<Request>(&packet.body)) adapt(*request);
      data->packet = std::make_shared<const Packet>(std::move(packet));
    }
    world_.send_request(process_, 0, message);
    world_.run_for(20ms);
  }

 private:
  static const Reply* reply_in(const Message& message) {
    const auto* data = std::get_if<Data>(&message);
    return data != nullptr ? std::get_if<Reply>(&data->packet->body) : nullptr;
  }

  // A generation is random, so the one that was last claimed stands in for that of the samples' set.
  void adapt(Request& request) const {
    request.id = sent_;
    auto [operation, partition] = decode_operation(request.body);
    const auto set_generation = [this](auto& any) {
      if constexpr (requires { any.set; }) {
        if (any.set.generation != 31 || generation_ == 0) return false;
        any.set.generation = generation_;
        return true;
      } else {
        return false;
      }
    };
    if (std::visit(set_generation, operation)) request.body = encode_operation(operation, partition);
  }

  sim::World& world_;
  sim::Process& process_;
  LeaseId lease_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t generation_ = 0;
};

std::optional<Message> next_message(FuzzedDataProvider& input) {
  const std::vector<std::string>& samples = sample_frames();
  const auto chosen = input.ConsumeIntegralInRange<std::size_t>(0, samples.size());
  std::string frame = chosen < samples.size() ? samples[chosen] : input.ConsumeRandomLengthString();
  for (int patches = input.ConsumeIntegralInRange(0, 7); patches > 0 && !frame.empty(); --patches) {
    const auto at = input.ConsumeIntegralInRange<std::size_t>(0, frame.size() - 1);
    frame[at] = input.ConsumeIntegral<char>();
  }
  const auto payload = std::make_shared<std::vector<std::byte>>(kSamplePayloadBytes);
  if (input.ConsumeBool()) *payload = input.ConsumeBytes<std::byte>(input.ConsumeIntegralInRange(0, 96));
  return decode(std::as_bytes(std::span(frame)), {*payload, payload});
}

}  // namespace

void fuzz(std::string_view bytes) {
  FuzzedDataProvider input(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  const BudgetScope limited(std::make_shared<MemoryBudget>(64 << 20, nullptr));
  sim::World world(
      {.owners = input.ConsumeIntegralInRange<MemberIndex>(1, 2), .durable = true, .shares_memory = true});
  world.offer(kRegion, *cpu::SharedRegion::create(1024));
  Peer peer(world);
  for (int step = 0; step < 24 && input.remaining_bytes() > 0; ++step) {
    const bool as_it_is = input.ConsumeIntegral<std::uint8_t>() == 255;
    if (std::optional<Message> message = next_message(input)) peer.send(std::move(*message), as_it_is);
  }

  const Client witness = world.start_client("witness").client();
  invariant(world.await(witness.inspect("ps-0", "objects")).get_if<List>() != nullptr,
            "the owner still serves");
  invariant(world.stop_owner(0), "it stops cleanly");
  world.restart_owner(0);
  invariant(world.errors_logged.empty(), "it can read its own checkpoint");
}

}  // namespace tensorhold
