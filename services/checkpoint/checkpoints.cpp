#include "services/checkpoint/checkpoints.h"

#include <algorithm>

#include "client/set_spec.h"
#include "core/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "services/checkpoint/capture.h"

namespace tensorhold {
namespace {

using Action = op::Checkpoint::Action;
using Entry = DataDirectory::Entry;

constexpr const char* kPeriodic = "periodic";
constexpr const char* kStop = "stop";

// Objects are replaced one at a time, each after its replacement has been loaded beside it.
void require_room_to_restore(const Manifest& manifest, const PartStore& parts) {
  std::uint64_t growth = 0;
  std::uint64_t most_replaced = 0;
  for (const StoredObject& stored : manifest.objects) {
    if (!stored.record.spec.device.is_host()) continue;
    const auto present = parts.entries().find(stored.record.id);
    const bool is_there = present != parts.entries().end() && present->second->ready();
    const std::uint64_t replaced =
        is_there ? std::min(present->second->usage().total_bytes(), stored.record.memory_bytes) : 0;
    growth += stored.record.memory_bytes - replaced;
    most_replaced = std::max(most_replaced, replaced);
  }
  try {
    require_room_for_object(growth + most_replaced);
  } catch (const Error& lack) {
    throw resource_exhausted("{}. An object that is dropped first needs no room beside itself", lack.what());
  }
}

}  // namespace

Checkpoints::Checkpoints(HostPtr host, Config config, Installer& installer, LogSink log, double rolled_back)
    : host_(std::move(host)), config_(std::move(config)), installer_(installer), log_(std::move(log)) {
  stats_.enabled = enabled();
  if (enabled() && config_.period != kForever) stats_.period_seconds = to_seconds(config_.period);
  stats_.rolled_back = rolled_back;
  if (!enabled()) return;
  next_periodic_ = after(host_->now(), config_.period);
  review();
  for (const Entry& entry : entries_) {
    if (!entry.is_unreadable()) continue;
    log_(LogLevel::kError,
         fmt::format("checkpoint {} may have had a tag, so it stays until its folder is removed: {}",
                     entry.number, entry.damage));
  }
}

// In the turn, while the disk's thread is idle.
void Checkpoints::review() {
  entries_ = config_.directory->entries();
  const auto is_whole = [](const Entry& entry) {
    return entry.damage.empty() && entry.heading.names.empty();
  };
  const auto newest = std::ranges::find_if(entries_, is_whole);
  stats_.last_success = newest != entries_.end() ? newest->heading.time : 0;
  stats_.last_bytes = newest != entries_.end() ? newest->bytes : 0;
  stats_.damaged = static_cast<std::uint64_t>(
      std::ranges::count_if(entries_, [](const Entry& entry) { return !entry.damage.empty(); }));
}

Future<Answer> Checkpoints::serve(ExchangePtr exchange, const op::Checkpoint& request) {
  if (!enabled()) throw conflict("this owner keeps everything in memory; start its psd with --data-dir");
  if (request.action != Action::kCreate || !request.tag.empty()) check_name("a tag", request.tag);
  const Future<> caught_up = installer_.parts().caught_up(exchange->lessee->lease);
  co_await on(host_->loop, caught_up);
  const Turn turn = line_.join();
  co_await on(host_->loop, turn.ready());
  exchange->require_wanted(host_->now());

  const auto number = [](const Future<std::uint64_t>& done) { return Answer{done.get()}; };
  const Future<Answer> answer = request.action == Action::kCreate  ? create(request).then(number)
                                : request.action == Action::kCheck ? check(request)
                                : request.action == Action::kRestore
                                    ? restore(request).then([](const Future<>& done) {
                                        done.get();
                                        return Answer{result::Number()};
                                      })
                                    : remove_tagged(request).then(number);
  const Future<> over = completion_of(answer);
  co_await on(host_->loop, over);
  review();
  co_return answer.get();
}

// --- Writing ---

void Checkpoints::on_tick(Time now) {
  if (now < next_periodic_) return;
  next_periodic_ = kNever;
  take_periodic();
}

Future<> Checkpoints::take_periodic() {
  const Turn turn = line_.join();
  co_await on(host_->loop, turn.ready());
  const Future<> over = completion_of(take({.id = host_->random_id(), .cause = kPeriodic}));
  co_await on(host_->loop, over);
  if (!stopping_) next_periodic_ = after(host_->now(), config_.period);
}

Future<std::uint64_t> Checkpoints::create(const op::Checkpoint& request) {
  const auto has_tag = [](const Entry& entry) { return !entry.heading.tag.empty(); };
  const auto has_this_tag = [&request](const Entry& entry) { return entry.heading.tag == request.tag; };
  const std::size_t limit = std::ranges::any_of(entries_, has_this_tag) ? 2 * kMaxTagged : kMaxTagged;
  if (!request.tag.empty() && std::cmp_greater_equal(std::ranges::count_if(entries_, has_tag), limit)) {
    throw resource_exhausted("{} tagged checkpoints are the limit; remove some", kMaxTagged);
  }
  Heading heading{.id = request.id, .tag = request.tag, .cause = "request", .names = request.names};
  for (const std::string& name : heading.names) check_name("a name", name);
  std::ranges::sort(heading.names);
  const auto has_more = [&](const Entry& old) {
    return has_this_tag(old) && !Entry{.heading = heading}.covers(old);
  };
  if (!request.tag.empty() && std::ranges::any_of(entries_, has_more)) {
    throw conflict(
        "the checkpoint '{}' has more objects than these, or others; give another tag, or remove that one "
        "first",
        printable(request.tag));
  }
  return take(std::move(heading));
}

Future<> Checkpoints::stop(CleanStop mark) {
  stopping_ = true;
  next_periodic_ = kNever;
  const Turn turn = line_.join();
  co_await on(host_->loop, turn.ready());
  mark.checkpoint = host_->random_id();
  mark.rolled_back = stats_.rolled_back;
  const Future<std::uint64_t> taken = take({.id = mark.checkpoint, .cause = kStop});
  co_await on(host_->loop, taken);
  const Future<> marked = on_disk([mark](DataDirectory& directory) { directory.write_clean_stop(mark); });
  co_await on(host_->loop, marked);
}

Future<std::uint64_t> Checkpoints::take(Heading heading) {
  const Time start = host_->now();
  heading.time = unix_seconds();
  const Future<Entry> written = write(heading);
  const Future<> over = completion_of(written);
  co_await on(host_->loop, over);

  const Error* const failure = written.error();
  const Future<> tidied =
      on_disk([failed = failure != nullptr, keep = config_.keep](DataDirectory& directory) {
        failed ? directory.tidy() : directory.prune(keep);
      });
  const Future<> tidying_over = completion_of(tidied);
  co_await on(host_->loop, tidying_over);
  review();
  if (const Error* error = tidied.error())
    log_(LogLevel::kError, fmt::format("cannot tidy up: {}", error->what()));

  if (failure != nullptr) {
    if (failure->code() == Code::kClosed) throw *failure;
    ++stats_.failures;
    stats_.error = failure->what();
    const std::string message =
        fmt::format("the checkpoint failed, and the earlier ones are kept: {}", stats_.error);
    log_(LogLevel::kError, message);
    throw Error(failure->code(), message);
  }
  const Entry& entry = written.get();
  if (heading.names.empty()) stats_.error.clear();
  stats_.last_seconds = to_seconds(host_->now() - start);
  log_(LogLevel::kInfo,
       fmt::format("checkpoint {} ({}): {} objects, {} in {}", entry.number,
                   heading.tag.empty() ? heading.cause : "tag '" + heading.tag + "'", entry.objects,
                   human_bytes(entry.bytes), human_duration(host_->now() - start)));
  co_return entry.bytes;
}

// The next page is made while the one before is written. Nothing is left running when this completes.
Future<Entry> Checkpoints::write(Heading heading) {
  const Future<FolderWriter*> begun =
      on_disk([heading](DataDirectory& directory) { return &directory.begin(heading); });
  FolderWriter* const writer = co_await on(host_->loop, begun);
  const auto capture = std::make_shared<Capture>(host_, installer_.parts(), installer_.directory(),
                                                 heading.names, heading.cause == kStop);
  for (Future<> writing = ready_future();;) {
    const Future<Capture::Item> next = capture->next();
    const Future<> both = when_all<void>({completion_of(next), writing});
    co_await on(host_->loop, both);
    writing.get();
    if (std::holds_alternative<std::monostate>(next.get())) break;
    if (stopping_ && heading.cause == kPeriodic) throw already_closed("the last checkpoint takes its place");
    writing = on_disk([writer, item = std::move(*next.state()->value)](DataDirectory&) mutable {
      const Capture::Item taken = std::move(item);  // lets go of the pins before anyone hears
      if (const auto* record = std::get_if<Record>(&taken)) return writer->add(*record);
      writer->add(std::get<Page>(taken));
    });
  }
  const Future<Entry> committed = on_disk([](DataDirectory& directory) { return directory.commit(); });
  co_return co_await on(host_->loop, committed);
}

// --- Tags ---

std::uint64_t Checkpoints::number_of(const op::Checkpoint& request) const {
  for (const Entry& entry : entries_) {
    if (entry.heading.tag == request.tag && entry.heading.id == request.id) return entry.number;
  }
  throw not_found("this checkpoint has been removed or replaced meanwhile");
}

Future<std::uint64_t> Checkpoints::remove_tagged(const op::Checkpoint& request) {
  // Of two that were made at once, the later one stays.
  const std::uint64_t first_kept =
      request.action == Action::kSupersede ? number_of(request) : ~std::uint64_t{0};
  std::vector<std::uint64_t> doomed;
  for (const Entry& entry : entries_) {
    if (entry.heading.tag == request.tag && entry.number < first_kept) doomed.push_back(entry.number);
  }
  const Future<> removed = on_disk([doomed](DataDirectory& directory) {
    for (const std::uint64_t number : doomed) directory.remove(number);
  });
  co_await on(host_->loop, removed);
  co_return doomed.size();
}

Future<Answer> Checkpoints::check(const op::Checkpoint& request) {
  const Future<Manifest> verified = on_disk([number = number_of(request)](DataDirectory& directory) {
    try {
      return directory.with(number, [](const Folder& folder) {
        folder.verify();
        return folder.manifest();
      });
    } catch (const Error& error) {
      throw conflict("{}. Nothing was restored", error.what());
    }
  });
  const Manifest manifest = co_await on(host_->loop, verified);
  require_room_to_restore(manifest, installer_.parts());

  WireValue parts = {node::Container{node::Container::Kind::kList, manifest.objects.size()}};
  for (const auto& [record, pages] : manifest.objects) {
    require_served(record.spec.device, host_->gpus);
    const std::int64_t needed =
        record.committed ? std::ssize(owners_of(record.id.name, record.spec, host_->map)) : 0;
    parts.insert(parts.end(), {node::Container{node::Container::Kind::kTuple, 3}, record.id.name,
                               static_cast<std::int64_t>(record.id.generation), needed});
  }
  co_return Answer{std::move(parts)};
}

Future<> Checkpoints::restore(const op::Checkpoint& request) {
  if (request.names.size() != request.generations.size())
    throw invalid_argument("each name needs a generation");
  std::set<SetId> wanted;
  for (std::size_t i = 0; i < request.names.size(); ++i)
    wanted.insert({request.names[i], request.generations[i]});
  const auto opened = on_disk([number = number_of(request)](DataDirectory& directory) {
    return directory.with(number,
                          [](const Folder& folder) { return std::make_shared<const Folder>(folder); });
  });
  const std::shared_ptr<const Folder> folder = co_await on(host_->loop, opened);

  try {
    for (const StoredObject& stored : folder->manifest().objects) {
      if (!wanted.contains(stored.record.id)) continue;
      const Future<Loaded> loading = on_disk([host = host_, folder, &stored](DataDirectory&) {
        return load_stored(host, *folder, stored, false);
      });
      const Future<> over = completion_of(loading);
      co_await on(host_->loop, over);
      loading.get();
      Loaded loaded = std::move(*loading.state()->value);
      loaded.record.rolled_back = unix_seconds();
      const Future<> installed = installer_.install(std::move(loaded));
      co_await on(host_->loop, installed);
      installer_.keep_only(stored.record.id);
    }
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}; some objects may be restored, so try again", error.what()))
        .at("", Outcome::kUnknown);
  }
  // Where the object as it was has no part.
  for (const SetId& id : wanted) {
    if (host_->map.home_of(id.name) != host_->self) installer_.keep_only(id);
  }
  // Or a crash would bring back the state that was left behind.
  try {
    const Future<std::uint64_t> saved = take({.id = host_->random_id(), .cause = "request"});
    co_await on(host_->loop, saved);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("the objects are restored, but a crash would undo that: {}", error.what()))
        .at("", Outcome::kRan);
  }
}

}  // namespace tensorhold
