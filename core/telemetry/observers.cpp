#include "core/telemetry/observers.h"

#include <random>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/process.h"

namespace tensorhold {
namespace {

struct Observers {
  struct Entry {
    std::weak_ptr<const Observer::Hook> hook;
    double sample = 1;
  };

  std::atomic<bool> any = false;
  std::mutex mutex;  // guards the rest
  std::vector<Entry> entries;
  std::mt19937_64 random{random_id()};
  std::uint64_t last_id = 0;
};

}  // namespace

Observer::Observer(Hook hook, double sample) : hook_(std::make_shared<const Hook>(std::move(hook))) {
  if (!(sample >= 0 && sample <= 1)) throw invalid_argument("sample must be from 0 to 1, not {}", sample);
  auto& observers = process_wide<Observers>();
  const std::lock_guard lock(observers.mutex);
  observers.entries.push_back({hook_, sample});
  observers.any = true;
}

Observer::~Observer() {
  auto& observers = process_wide<Observers>();
  const std::lock_guard lock(observers.mutex);
  std::erase_if(observers.entries, [this](const auto& entry) { return entry.hook.lock() == hook_; });
  observers.any = !observers.entries.empty();
}

std::shared_ptr<Observation> Observation::sample() {
  auto& observers = process_wide<Observers>();
  if (!observers.any.load(std::memory_order_relaxed) || !CallContext::current().observed) return nullptr;
  std::shared_ptr<Observation> observation;
  const std::lock_guard lock(observers.mutex);
  for (const auto& entry : observers.entries) {
    if (!std::bernoulli_distribution(entry.sample)(observers.random)) continue;
    if (!observation) {
      observation = std::make_shared<Observation>();
      observation->event_.id = ++observers.last_id;
    }
    observation->hooks_.push_back(entry.hook);
  }
  return observation;
}

void Observation::start(Event event) {
  event.id = event_.id;
  event_ = std::move(event);
  notify();
}

void Observation::end(Duration duration, std::optional<Code> error) {
  event_.phase = Event::Phase::kEnd;
  event_.duration = duration;
  event_.error = error;
  notify();
}

void Observation::notify() const {
  const ContextScope unobserved({.observed = false});
  const NoWaitScope no_wait;
  for (const auto& weak : hooks_) {
    const auto hook = weak.lock();
    try {
      if (hook) (*hook)(event_);
    } catch (...) {
      continue;  // watching an operation must not change how it ends
    }
  }
}

}  // namespace tensorhold
