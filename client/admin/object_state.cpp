// dump(), load() and stamp(). A dump is a head with the object's record, the pages of each owner as a
// checkpoint has them, and a tail that counts those.
#include "tensorhold/object_state.h"

#include <algorithm>
#include <set>

#include "client/admin/page_dealer.h"
#include "client/scatter.h"
#include "client/sets/set_state.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/integers.h"
#include "core/process.h"
#include "core/text.h"
#include "rref/holder/requests.h"
#include "rref/value/packing.h"
#include "storage/record.h"
#include "tensor/elements.h"
#include "tensor/optim/row_initializer.h"

namespace tensorhold {
namespace {

using LoadStep = op::WriteState::Action;

constexpr const char* kHead = "record";
constexpr const char* kTail = "pages";

// One shard, read from start to end.
class ShardReader {
 public:
  ShardReader(const Handle& handle, PartitionId partition, bool digest)
      : holder_(*handle.holder), partition_(partition), request_{handle.id_for(partition), digest} {}

  bool done() const { return done_; }
  std::uint64_t version() const { return version_; }

  Future<Value> ask(Timeout timeout) const {
    return request_value(holder_, partition_, {request_, holder_.requester().deadline(timeout)});
  }

  // Gives the contents of the answer to ask(), or None.
  Value take(const Value& answer) {
    const List& fields = answer.as<Tuple>().items;
    if (fields.size() != 4) throw conflict("the owner's reply is of the wrong kind");
    const auto number = [&fields](std::size_t index) {
      return static_cast<std::uint64_t>(fields[index].as<std::int64_t>());
    };
    version_ = number(0);
    done_ = fields[2].is_none();
    if (!done_) request_ = {request_.set, request_.digest, number(2), number(3)};
    return fields[1];
  }

 private:
  Holder& holder_;
  PartitionId partition_;
  op::ReadState request_;
  std::uint64_t version_ = 0;
  bool done_ = false;
};

std::vector<ShardReader> readers_of(const Handle& handle, bool digest) {
  std::vector<ShardReader> readers;
  readers.reserve(handle.partitions.size());
  for (const PartitionId partition : handle.partitions) readers.emplace_back(handle, partition, digest);
  return readers;
}

// A pull of nothing. It ends once the shards of a set are in step, and fails if they cannot get there.
void call_the_roll(const Handle& set, Timeout timeout) {
  Holder& holder = *set.holder;
  const Time deadline = holder.requester().deadline(timeout);
  Scatter sent;
  do {
    holder.requester().run([&] {
      std::map<PartitionId, Submission> requests;
      for (const PartitionId partition : set.partitions)
        requests[partition] = {op::SetRequest{.set = set.id_for(partition), .is_roll_call = true}, deadline};
      sent = Scatter(holder, std::move(requests));
      sent.end_together(holder);
      return sent.finished();
    });
    sent.check_as_one(holder.map(), holder.map().partitions().home_of(set.id.name), true);
  } while (sent.must_start_again());
}

// What decides the rows that are not stored. Zeros and constants owe nothing to the salt.
std::string describe_start(const TableSpec& table) {
  const bool salted = is_one_of<Normal, Uniform>(table.init);
  return fmt::format("init={}{}", describe(table.init), salted ? fmt::format(", salt={}", table.salt) : "");
}

// All that the pages of a state must fit.
std::vector<std::string> describe_layout(const SetSpec& spec) {
  std::vector<std::string> facts;
  facts.reserve(spec.keys.size());
  for (const SetSpec::Key& key : spec.keys) {
    facts.push_back(fmt::format("{} as {}{} {}", describe_key(key.name), key.trainable ? "" : "frozen ",
                                name_of(key.stored()), to_string(key.shape)));
  }
  std::ranges::sort(facts);
  if (spec.table) facts = {fmt::format("rows of dim {}", spec.table->dim), describe_start(*spec.table)};
  facts.push_back(spec.optimizer ? fmt::format("the optimizer {}", name_of(spec.optimizer->kind()))
                                 : "no optimizer");
  for (const auto& [setting, value] : spec.optimizer ? spec.optimizer->settings() : Optimizer::Settings()) {
    if (setting == "amsgrad" || setting == "centered")
      facts.push_back(fmt::format("{}={}", setting, value != 0));
  }
  return facts;
}

}  // namespace

struct StateDump::State {
  const std::shared_ptr<const Handle> handle;
  const Timeout timeout;
  std::vector<ShardReader> readers = readers_of(*handle, false);
  std::optional<Page> first;          // read ahead of the head, which needs its version
  std::optional<std::int64_t> pages;  // so far; empty before the head
  bool ended = false;

  std::optional<Page> read() {
    if (first) return std::exchange(first, std::nullopt);
    for (ShardReader& reader : readers) {
      while (!reader.done()) {
        const Value page = reader.take(handle->holder->requester().run([&] { return reader.ask(timeout); }));
        if (!page.is_none()) return to_page(page);
      }
    }
    return std::nullopt;
  }
};

std::optional<Tensors> StateDump::next() {
  State& dump = *state_;
  if (dump.ended) return std::nullopt;
  if (!dump.pages) {
    if (!dump.handle->spec.table && dump.readers.size() > 1) call_the_roll(*dump.handle, dump.timeout);
    dump.first = dump.read();
    const std::string record = to_json(
        {.id = dump.handle->id, .spec = dump.handle->spec, .version = dump.readers.front().version()});
    dump.pages = 0;
    return Tensors{{kHead, Tensor::of(std::vector<std::uint8_t>(record.begin(), record.end()))}};
  }
  if (std::optional<Page> page = dump.read()) {
    ++*dump.pages;
    return page;
  }
  dump.ended = true;
  return Tensors{{kTail, Tensor::of<std::int64_t>({*dump.pages})}};
}

struct StateLoad::State {
  enum class Stage : std::uint8_t { kHead, kPages, kWhole, kOver };

  State(std::shared_ptr<const Handle> into, Timeout limit) : handle(std::move(into)), timeout(limit) {
    handle->require_not_mirror();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    try {
      if (holds_room) send_to_all(LoadStep::kAbandon);
    } catch (const Error&) {
      // The client is closed, and the load has ended with its leases.
    }
  }

  Submission request(PartitionId partition, LoadStep step) const {
    return {op::WriteState{handle->id_for(partition), step, id, version},
            holder.requester().deadline(timeout)};
  }

  Scatter send_to_all(LoadStep step) const {
    std::map<PartitionId, Submission> requests;
    for (const PartitionId partition : handle->partitions)
      requests.emplace(partition, request(partition, step));
    Scatter sent(holder, std::move(requests));
    if (step == LoadStep::kInstall) sent.end_together(holder);
    return sent;
  }

  // `send` gives a Scatter. Only the step that `installs` changes anything, and all owners take it together.
  void await(auto send, bool installs = false) const try {
    Scatter sent;
    holder.requester().run([&] { return (sent = send()).finished(); });
    sent.check(holder.map());
  } catch (const Error& error) {
    if (error.outcome() != Outcome::kPartial) throw;
    throw Error(error.code(), fmt::format("{} Load it again.", error.what()))
        .at(error.owner(), installs ? Outcome::kUnknown : Outcome::kNotRun);
  }

  void begin(const Tensor& head) {
    const Tensor whole = head.clone();
    const auto text = whole.values<std::uint8_t>();
    const Record record = parse_record(std::string(text.begin(), text.end()));
    const std::vector<std::string> saved = describe_layout(record.spec);
    const std::vector<std::string> own = describe_layout(handle->spec);
    if (const auto [theirs, ours] = std::ranges::mismatch(saved, own); saved != own) {
      throw conflict("cannot load '{}': it has {}, where the state of '{}' has {}; create it as that one was",
                     printable(handle->id.name), ours != own.end() ? *ours : "no more",
                     printable(record.id.name), theirs != saved.end() ? *theirs : "no more");
    }
    for (const SetSpec::Key& key : handle->spec.keys) {
      if (key.trainable) trained_keys.insert(key.name);
    }
    version = record.version;
    holds_room = true;
    await([this] { return send_to_all(LoadStep::kBegin); });
  }

  void require_finite_weights(const Page& page) const {
    const auto require_finite = [this](const Tensor& weights, std::string_view what) {
      if (all_finite(weights, weights.dtype())) return;
      throw invalid_argument(
          "cannot load '{}': {} is not finite: it has a NaN or an Inf; nothing was changed",
          printable(handle->id.name), what);
    };
    if (!handle->spec.optimizer) return;
    if (handle->spec.table) {
      if (const RowPage rows = RowPage::from(page); rows.weights) require_finite(*rows.weights, "a row");
      return;
    }
    for (const Run& run : runs_of(page)) {
      if (trained_keys.contains(run.key)) require_finite(run.weights, describe_key(run.key));
    }
  }

  void send(const Page& page) {
    require_finite_weights(page);
    await([&] {
      Scatter sent;
      for (const auto& [partition, share] : dealer.deal(page)) {
        Packed packed = pack(to_value(share), holder);
        Submission add = request(partition, LoadStep::kAdd);
        std::get<op::WriteState>(add.operation).page = std::move(packed.nodes);
        add.payload = std::move(packed.payload);
        sent.send(holder, partition, std::move(add));
      }
      return sent;
    });
    ++pages;
  }

  Error misuse() const {
    return invalid_argument("cannot load '{}': it takes all the pages of one dump(), once and in their order",
                            printable(handle->id.name));
  }

  const std::shared_ptr<const Handle> handle;
  const Timeout timeout;
  Holder& holder = *handle->holder;
  const PageDealer dealer{handle->spec, holder.map()};
  const std::uint64_t id = random_id();
  std::set<std::string> trained_keys;
  std::uint64_t version = 0;
  std::int64_t pages = 0;
  Stage stage = Stage::kHead;
  bool holds_room = false;  // on the owners
};

void StateLoad::add(const Tensors& page) {
  using Stage = State::Stage;
  State& load = *state_;
  const Stage stage = std::exchange(load.stage, Stage::kOver);
  const auto is_only = [&page](const char* key) { return page.size() == 1 && page.front().first == key; };
  if (stage != (is_only(kHead) ? Stage::kHead : Stage::kPages)) throw load.misuse();
  Page on_host = page;
  for (auto& [name, tensor] : on_host) tensor = tensor.to({});
  if (is_only(kTail)) {
    if (!std::ranges::equal(on_host.front().second.values<std::int64_t>(), std::array{load.pages}))
      throw load.misuse();
    load.stage = Stage::kWhole;
    return;
  }
  is_only(kHead) ? load.begin(on_host.front().second) : load.send(on_host);
  load.stage = Stage::kPages;
}

void StateLoad::commit() {
  State& load = *state_;
  if (std::exchange(load.stage, State::Stage::kOver) != State::Stage::kWhole) throw load.misuse();
  load.await([&load] { return load.send_to_all(LoadStep::kFinish); });
  load.await([&load] { return load.send_to_all(LoadStep::kInstall); }, true);
  load.holds_room = false;
}

StateDump ParameterSet::dump(Timeout timeout) const {
  return StateDump(std::make_shared<StateDump::State>(StateDump::State{state_, timeout}));
}

StateDump Table::dump(Timeout timeout) const {
  return StateDump(std::make_shared<StateDump::State>(StateDump::State{state_, timeout}));
}

StateLoad ParameterSet::load(Timeout timeout) const {
  return StateLoad(std::make_shared<StateLoad::State>(state_, timeout));
}
StateLoad Table::load(Timeout timeout) const {
  return StateLoad(std::make_shared<StateLoad::State>(state_, timeout));
}

std::string Table::stamp(Timeout timeout) const {
  std::vector<ShardReader> readers = readers_of(*state_, true);
  std::uint64_t digest =
      mixed(stable_hash(describe_start(state_->spec.table.value())) + static_cast<std::uint64_t>(dim()));
  if (dtype() != DType::kFloat32)
    digest += stable_hash(name_of(dtype()));  // the initial rows are rounded to it
  while (!std::ranges::all_of(readers, &ShardReader::done)) {
    std::vector<Future<Value>> answers;
    state_->holder->requester().run([&] {
      for (const ShardReader& reader : readers) {
        if (!reader.done()) answers.push_back(reader.ask(timeout));
      }
      return when_all(answers);
    });
    auto answer = answers.begin();
    for (ShardReader& reader : readers) {
      const Value sum = reader.done() ? Value() : reader.take((answer++)->get());
      if (!sum.is_none()) digest += static_cast<std::uint64_t>(sum.as<std::int64_t>());
    }
  }
  return fmt::format("{}-{:016x}", readers.front().version(), digest);
}

}  // namespace tensorhold
