#include "transport/payload/region_exporter.h"

#include <algorithm>

#include "core/process.h"

namespace tensorhold {
namespace {

constexpr Duration kPauseBetweenAttempts = std::chrono::milliseconds(200);

// The array that has all of `bytes`, or null.
std::shared_ptr<SharedArray> array_with(std::span<const std::byte> bytes) {
  std::shared_ptr<SharedArray> array = bytes.empty() ? nullptr : SharedArray::at(bytes.data());
  return array && bytes.size() <= static_cast<std::size_t>(array->data() + array->size() - bytes.data())
             ? array
             : nullptr;
}

void add_arrays(const Payload& payload, RegionExporter::Arrays& arrays) {
  payload.for_each_run([&arrays](const Tensor&, std::span<const std::byte> bytes) {
    if (std::shared_ptr<SharedArray> array = array_with(bytes)) arrays.push_back(std::move(array));
  });
}

}  // namespace

bool RegionExporter::prepare(Request& request, Lending lending, const Payload& payload, const Payload* sink,
                             Arrays& exposed, Time now) {
  const bool large_payload = payload.bytes() >= limits_.min_placed_bytes;
  const bool large_sink = sink != nullptr && sink->bytes() >= limits_.min_placed_bytes;
  if (!large_payload && !large_sink) return true;
  // The ring comes first, being empty: that the owner has it proves that the rendezvous is the owner's.
  ask_for_ring(now);
  if (!ring_ || !shares_arrays_) return ring_loan_.state != State::kAsked;

  Arrays read;
  Arrays written;
  if (large_payload) add_arrays(payload, read);
  if (large_sink) add_arrays(*sink, written);
  bool settled = true;
  for (const Arrays* arrays : {&read, &written}) {
    for (const auto& array : *arrays) settled &= attach(array->region()) != State::kAsked;
  }
  if (!settled) return false;

  if (!read.empty() && lending == Lending::kLendable && payload.is_at_hand()) {
    request.lent = places_of(payload);
  }
  if (!written.empty()) request.sink = places_of(*sink);
  exposed = std::move(read);
  if (!request.sink.empty()) exposed.insert(exposed.end(), written.begin(), written.end());
  return true;
}

void RegionExporter::on_reply(const Reply& reply, Time now) {
  if (reply.payload_bytes >= limits_.min_placed_bytes) ask_for_ring(now);
}

void RegionExporter::ask_for_ring(Time now) {
  if (now < next_attempt_) return;
  if (!offer_) offer_ = reach_(rendezvous_);
  next_attempt_ = offer_ ? now + kPauseBetweenAttempts : kNever;
  std::shared_ptr<cpu::SharedRegion> memory =
      offer_ ? cpu::SharedRegion::create(2 * Ring::bytes_for(limits_)) : nullptr;
  const RegionId region = random_id();
  if (!memory || !offer_(region, *memory)) return;
  next_attempt_ = kNever;
  memory->keep_from_children();
  ring_memory_ = std::move(memory);
  ring_loan_ = {region, State::kAsked};
  notices_.push_back({Sharing::Kind::kRing, region});
}

RegionExporter::State RegionExporter::attach(const std::shared_ptr<cpu::SharedRegion>& region) {
  if (const auto known = loans_.find(region); known != loans_.end()) return known->second.state;
  sweep();
  const RegionId id = random_id();
  if (loans_.size() + 1 >= kMaxRegionsPerLease || !offer_(id, *region)) {
    // The rendezvous holds only a few at once. It is emptied when the owner hears of those before this one.
    const auto is_asked = [](const auto& loan) { return loan.second.state == State::kAsked; };
    return std::ranges::any_of(loans_, is_asked) ? State::kAsked : State::kRefused;
  }
  notices_.push_back({Sharing::Kind::kArrays, id});
  return loans_.emplace(region, Loan{id, State::kAsked}).first->second.state;
}

void RegionExporter::on_notice(const Sharing& notice) {
  const State verdict = notice.kind == Sharing::Kind::kAttached ? State::kAttached : State::kRefused;
  for (auto& [region, loan] : loans_) {
    if (loan.region == notice.region) loan.state = verdict;
  }
  if (ring_loan_.state != State::kAsked || notice.region != ring_loan_.region) return;
  ring_loan_.state = verdict;
  if (verdict == State::kAttached) {
    ring_.emplace(notice.region, ring_memory_, 0, limits_);
  } else {
    ring_memory_.reset();
  }
}

Sharing RegionExporter::take_notice() {
  const Sharing notice = notices_.front();
  notices_.pop_front();
  return notice;
}

void RegionExporter::sweep() {
  std::erase_if(loans_, [this](const auto& loan) {
    if (!loan.first.expired()) return false;
    notices_.push_back({Sharing::Kind::kDetach, loan.second.region});
    return true;
  });
}

std::optional<Place> RegionExporter::place_of(std::span<const std::byte> bytes) const {
  const std::shared_ptr<SharedArray> array = array_with(bytes);
  const auto loan = array ? loans_.find(array->region()) : loans_.end();
  if (loan == loans_.end() || loan->second.state != State::kAttached) return std::nullopt;
  return Place{loan->second.region, static_cast<std::uint64_t>(bytes.data() - array->region()->data()),
               bytes.size()};
}

// None, unless every run has one.
std::vector<Place> RegionExporter::places_of(const Payload& payload) const {
  std::vector<Place> places;
  bool whole = true;
  payload.for_each_run([&](const Tensor&, std::span<const std::byte> bytes) {
    const std::optional<Place> place = whole ? place_of(bytes) : std::nullopt;
    whole = place.has_value();
    if (whole) places.push_back(*place);
  });
  return whole ? places : std::vector<Place>();
}

std::optional<Place> RegionExporter::place_chunk(const Payload& payload, std::uint64_t offset,
                                                 std::size_t size) const {
  if (!ring_ || size < limits_.min_placed_bytes) return std::nullopt;
  return place_of(payload.as_stored(offset, size)).value_or(ring_->next_slot(size));
}

void RegionExporter::on_sent(const Place& place) {
  if (place.region == ring_loan_.region) ring_->advance();
}

std::shared_ptr<Storage> RegionExporter::ring_at(const Place& place) const {
  const bool is_there = ring_ && place.region == ring_loan_.region && !bytes_at(*ring_memory_, place).empty();
  return is_there ? ring_memory_ : nullptr;
}

}  // namespace tensorhold
