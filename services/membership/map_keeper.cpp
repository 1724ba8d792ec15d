#include "services/membership/map_keeper.h"

#include <absl/cleanup/cleanup.h>

#include "core/async/coroutine.h"
#include "core/async/thread_state.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

constexpr Duration kPollPeriod = std::chrono::seconds(1);
constexpr Duration kPauseAfterStoreFailure = std::chrono::milliseconds(100);

}  // namespace

Future<bool> MapKeeper::swap(Layout next) {
  next.version = layout_.version + 1;
  const std::string desired = to_json(next);
  const Future<MapStore::Text> swapped = call(
      [expected = text_, desired](MapStore& store) { return store.compare_and_swap(expected, desired); });
  return swapped.then([desired](const Future<MapStore::Text>& done) { return done.get() == desired; });
}

void MapKeeper::poll() {
  if (may_swap() && host_->now() >= next_poll_) call(&MapStore::read);
}

Future<MapStore::Text> MapKeeper::call(std::function<MapStore::Text(MapStore&)> ask) {
  is_calling_ = true;
  const std::uint64_t version = layout_.version;
  const Future<MapStore::Text> answer = run_on(*config_.store_thread, [store = config_.store, ask] {
    bool& may_wait = ThreadState::current().may_wait;  // nothing else needs this thread
    const absl::Cleanup restore = [&may_wait, outer = std::exchange(may_wait, true)] { may_wait = outer; };
    return ask(*store);
  });
  std::optional<Error> failure;
  try {
    const MapStore::Text found = co_await on(host_->loop, answer);
    check(found, version);
  } catch (const Error& error) {
    failure = error;
  }
  is_calling_ = false;
  next_poll_ = host_->now() + kPollPeriod;
  if (failure) retry_at_ = host_->now() + kPauseAfterStoreFailure;
  const std::string before = std::exchange(error_, failure ? failure->what() : "");
  if (before.empty() != error_.empty()) {
    config_.log(LogLevel::kWarning, failure
                                        ? fmt::format("copies cannot change until this is mended: {}", error_)
                                        : fmt::format("{} can be used again", config_.store->describe()));
  }
  config_.on_news();
  if (failure) throw *failure;
  co_return answer.get();
}

void MapKeeper::check(const MapStore::Text& found, std::uint64_t least_version) {
  if (!found) throw lost_map(*config_.store, nullptr, layout_);
  if (*found == text_) return;
  Layout layout = parse_layout(*found);
  if (layout.cluster != layout_.cluster || layout.version < least_version)
    throw lost_map(*config_.store, &layout, layout_);
  // The same version has another text if someone has put it back by hand.
  if (layout.version > layout_.version || layout == layout_) return adopt(std::move(layout), *found);
  if (layout.version == layout_.version) throw lost_map(*config_.store, &layout, layout_);
}

void MapKeeper::hear(const std::string& text) try {
  Layout layout = parse_layout(text);
  if (layout.cluster != layout_.cluster || layout.version <= layout_.version) return;
  adopt(std::move(layout), text);
  config_.on_news();
} catch (const Error& error) {
  config_.log(LogLevel::kDebug, fmt::format("a peer's map is of no use: {}", error.what()));
}

void MapKeeper::adopt(Layout layout, std::string text) {
  if (layout.chains.size() != layout_.chains.size() || layout.owners.size() < layout_.owners.size())
    throw conflict("version {} of the map has other partitions or fewer owners than the last",
                   layout.version);
  layout_ = std::move(layout);
  text_ = std::move(text);
  if (config_.stores && !is_saving_) save();
}

Future<> MapKeeper::save() {
  is_saving_ = true;
  for (std::string saved; saved != text_;) {
    saved = text_;
    const Future<> written =
        run_on(*config_.disk_thread, [stores = config_.stores, saved] { stores->write_map(saved); });
    const Future<> over = completion_of(written);
    co_await on(host_->loop, over);
    if (const Error* error = written.error())
      config_.log(LogLevel::kWarning, fmt::format("cannot save the map: {}", error->what()));
  }
  is_saving_ = false;
}

}  // namespace tensorhold
