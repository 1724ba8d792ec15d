#include "services/replica/intake.h"

#include "core/fail.h"
#include "protocol/specs/set_spec.h"
#include "services/journal/entry_codec.h"

namespace tensorhold {
namespace {

std::string_view text_in(const Tensor& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.bytes()};
}

}  // namespace

Future<> Intake::take(op::Relay::Kind kind, Tensor payload) {
  using enum op::Relay::Kind;
  const Host& host = *quarters_.host;
  const Permit permit = queue_.join();
  co_await on(host.loop, permit.ready());
  if (kind == kInvite) {
    const Future<> made = make_directory();
    co_await on(host.loop, made);
  } else if (kind == kMoment) {
    begin(payload);
  } else if (kind == kObject) {
    const Future<> ended = end_object();
    co_await on(host.loop, ended);
    Record record = parse_record(text_in(payload));
    check_spec(record.spec, host.map);
    loader_ = std::make_shared<Loader>(quarters_.host, store_.partition, std::move(record),
                                       partition_->last_time(), Loader::Past::kSame);
  } else {
    if (!loader_) throw invalid_argument("a page has come before its object");
    const Future<> added =
        run_on(*host.workers, [loader = loader_, payload] { loader->add(page_in(payload)); });
    co_await on(host.loop, added);
  }
}

Future<> Intake::make_directory() {
  if (!means_.stores) co_return;
  const auto opened =
      run_on(*quarters_.disk_thread, [stores = means_.stores, seat = means_.seat_of(store_.partition),
                                      copy = store_.copy] { return stores->open(seat, copy); });
  quarters_.directory = co_await on(quarters_.host->loop, opened);
}

void Intake::begin(const Tensor& manifest) {
  if (partition_) throw invalid_argument("the moment has come twice");
  const Manifest read = parse_manifest(text_in(manifest));
  partition_ = std::make_unique<Partition>(quarters_.host, store_.partition);
  partition_->restore(read.moment, read.heading.entry);
}

Future<> Intake::end_object() {
  if (!partition_) throw invalid_argument("the moment has not come yet");
  if (!loader_) co_return;
  const Future<Loaded> finished = run_on(
      *quarters_.host->workers, [loader = std::exchange(loader_, nullptr)] { return loader->finish(); });
  Loaded loaded = co_await on(quarters_.host->loop, finished);
  partition_->restore(std::move(loaded));
}

Future<std::shared_ptr<Copy>> Intake::finish() {
  const Host& host = *quarters_.host;
  const Permit permit = queue_.join();
  co_await on(host.loop, permit.ready());
  const Future<> ended = end_object();
  co_await on(host.loop, ended);
  if (means_.stores) {
    const Future<> opened =
        run_on(*quarters_.disk_thread, [this, config = means_.stores->journal_of(store_, host.random_id())] {
          partition_->set_journal(std::make_unique<Journal>(config, partition_->last_entry(), std::nullopt));
          partition_->journal()->begin_run(partition_->last_entry(), false);
        });
    co_await on(host.loop, opened);
  }
  co_return std::make_shared<Copy>(means_.copies, quarters_, Recovered{std::move(partition_)});
}

}  // namespace tensorhold
