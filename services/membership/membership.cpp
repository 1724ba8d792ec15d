#include "services/membership/membership.h"

#include "core/fail.h"
#include "services/membership/layout_report.h"
#include "services/membership/local_replicas.h"
#include "services/membership/placement.h"
#include "services/membership/rearranging.h"

namespace tensorhold {
namespace {

// An owner that is alive takes the mark away again, so one that only this one cannot hear is marked seldom.
constexpr Duration kPauseBetweenAccusations = std::chrono::seconds(5);

// An owner that stops leaves its chains only to peers that have been heard since, and not to one that has
// just died.
constexpr Duration kTimeToHearHeirs = 3 * kHeartbeatPeriod;

// After each event it brings the replicas into line with the map, and then works out the map that it would
// like. So after a swap that is lost or has failed, it simply decides afresh.
class Membership final : public Copies {
 public:
  Membership(const CopyMeans& means, MembershipConfig config, std::function<void(PartitionId)> end_leases)
      : host_(*means.host),
        config_(std::move(config)),
        map_(means.host,
             {config_.joining.store, config_.store_thread, config_.stores, means.checkpoints.disk_thread,
              means.log, [this] { follow_map(); }},
             config_.joined.layout, config_.joined.text),
        watch_(host_.self, host_.now()),
        means_{means,
               layout_,
               watch_,
               *config_.peers,
               config_.stores,
               stats_,
               [this] { review_soon(); },
               std::move(end_leases)},
        replicas_(means_, config_.joined.stores) {
    watch_.on_layout(layout_);
    review_soon();
  }

  Copy* served(PartitionId partition) override {
    const auto found = replicas_.running().find(partition);
    return found != replicas_.running().end() && found->second->is_head() ? found->second->copy() : nullptr;
  }

  std::vector<Copy*> all() override {
    std::vector<Copy*> copies;
    for (const auto& [partition, replica] : replicas_.running()) {
      if (replica->copy() != nullptr) copies.push_back(replica->copy());
    }
    return copies;
  }

  Future<Answer> serve(const IncomingPtr& incoming, const op::Relay& relay) override {
    const auto bytes = static_cast<std::int64_t>(incoming->request().payload_bytes);
    if (bytes > 0) incoming->data->freeze();
    incoming->parked = true;
    const Tensor payload =
        bytes > 0 ? Tensor(std::move(incoming->data), 0, DType::kUInt8, {bytes}) : nothing_;
    return replicas_.take(relay, payload, is_member() && !handed_over_);
  }

  Future<Answer> serve(const IncomingPtr& incoming, const op::Rearrange& /*rearrange*/) override {
    if (!is_member()) throw owner_lost("this owner has left the cluster");
    review_soon();
    return wishes_.emplace_back(Wish{incoming}).answer.future();
  }

  void on_heartbeat(const Heartbeat& beat) override {
    if (beat.cluster != layout_.cluster) return;
    if (beat.version > layout_.version && !beat.map.empty()) map_.hear(beat.map);
    watch_.on_heartbeat(beat);
  }

  void on_tick(Time now) override {
    for (const auto& [partition, replica] : replicas_.running()) replica->on_tick(now);
    if (now < next_beat_) return;
    next_beat_ = now + kHeartbeatPeriod;
    watch_.on_tick(now);
    beat(false);
    review();
  }

  Time next_tick() const override {
    Time next = next_beat_;
    for (const auto& [partition, replica] : replicas_.running()) next = std::min(next, replica->next_tick());
    return next;
  }

  Future<> hand_over() override {
    if (!handed_over_) handed_over_.emplace();
    leaves_at_ = std::min(leaves_at_, host_.now() + kTimeToHearHeirs);
    return handed_over_->future();
  }

  void halt() override {
    is_halted_ = true;
    for (Copy* copy : all()) copy->halt();
  }

  // It does not wait for a partition that is down, whose owner may be waiting for this one to be ready.
  bool is_complete() const override {
    return std::ranges::all_of(layout_.chains, [this](const Chain& chain) {
      const Listing* const listed = chain.find(host_.self);
      const bool is_starting = listed != nullptr && !listed->is_running() &&
                               listed->state != Listing::State::kMissing &&
                               listed->state != Listing::State::kDoubtful;
      return !is_starting &&
             (listed != nullptr || !chain.wants(host_.self) || layout_.running_copies(chain) == 0);
    });
  }

  report::Partitions report() override {
    report::Partitions described = describe(layout_);
    for (Copy* copy : all()) described.partitions[copy->partition().id()].bytes = copy->partition().bytes();
    return described;
  }

  std::optional<ReplicationStats> stats() const override {
    ReplicationStats now = stats_;
    count_partitions(layout_, now);
    now.map_error = map_.error();
    now.copies = {{"head", 0}, {"follower", 0}, {"joining", 0}};
    for (const auto& [partition, replica] : replicas_.running())
      ++now.copies[replica->is_head() ? "head" : replica->is_newcomer() ? "joining" : "follower"];
    return now;
  }

 private:
  // An operator's request.
  struct Wish {
    IncomingPtr incoming;
    Promise<Answer> answer;
  };

  const Layout::Owner& self() const { return layout_.owners[host_.self]; }
  bool is_member() const { return self().incarnation == host_.incarnation; }

  bool is_leaving() const { return host_.now() >= leaves_at_; }

  void follow_map() {
    if (std::exchange(followed_version_, layout_.version) != layout_.version) {
      watch_.on_layout(layout_);
      host_.map.roster()->update(layout_.view());
      config_.peers->follow_roster();
      means_.copies.references.holder()->requester().follow_roster();
      if (!is_member() && std::exchange(was_member_, false)) {
        means_.copies.log(LogLevel::kWarning,
                          self().has_left
                              ? "this owner has left the cluster, and can be stopped"
                              : "another process has taken this owner's name, so it serves no partition");
      }
      beat(true);
      settle();
    }
    review_soon();
  }

  void beat(bool is_urgent) const {
    std::vector<Beat> beats;
    for (MemberIndex owner = 0; (is_member() || is_urgent) && owner < layout_.owners.size(); ++owner) {
      const Layout::Owner& peer = layout_.owners[owner];
      if (owner == host_.self || peer.address.empty()) continue;
      const bool needs_map =
          watch_.version_of(owner) < layout_.version && (peer.is_up() || watch_.hears(owner));
      beats.push_back({peer.address,
                       {layout_.cluster, host_.self, host_.incarnation, watch_.hears(owner), layout_.version,
                        needs_map ? map_.text() : ""},
                       !watch_.suspects(owner)});
    }
    config_.pulse(std::move(beats), is_urgent);
  }

  void review_soon() {
    if (!std::exchange(is_review_due_, true)) host_.loop->post([this] { review(); });
  }

  void settle() {
    if (!is_member()) replicas_.retire_all();
    if (is_member())
      replicas_.review({.to_catch_up = !handed_over_ && !is_halted_,
                        .to_hand_over = !handed_over_ && !is_halted_ && map_.error().empty()});
    if (is_member() || self().has_left) replicas_.tidy();
  }

  void review() {
    is_review_due_ = false;
    settle();
    if (!map_.may_swap()) return;
    Layout next = layout_;
    if (is_member() && !is_halted_) propose(next);
    std::vector<Wish> granted = grant_wishes(next);
    const bool is_content = next == layout_;
    if (is_leaving() && !handed_over_->future().done() && (is_content || !map_.error().empty()))
      handed_over_->set_value();
    const Future<bool> swapped = is_content ? ready_future(true) : map_.swap(std::move(next));
    when_done_on(host_.loop, swapped, [this, granted = std::move(granted)](const Future<bool>& done) {
      for (const Wish& wish : granted) {
        if (const Error* error = done.error()) {
          wish.answer.set_error(error->at("", Outcome::kUnknown));
        } else if (done.get()) {
          wish.answer.set_value({layout_.version});
        } else {
          wishes_.push_back(wish);
          review_soon();
        }
      }
    });
    map_.poll();
  }

  std::vector<Wish> grant_wishes(Layout& next) {
    std::vector<Wish> granted;
    for (const Wish& wish : std::exchange(wishes_, {})) {
      try {
        wish.incoming->require_wanted(host_.now());
        rearrange(next, std::get<op::Rearrange>(wish.incoming->operation), host_.random_id());
        granted.push_back(wish);
      } catch (const Error& refusal) {
        wish.answer.set_error(refusal);
      }
    }
    // So that whoever looks next sees the partitions that are to move.
    if (!granted.empty()) plan(next);
    return granted;
  }

  void propose(Layout& next) {
    replicas_.propose(next, is_leaving());
    Layout::Owner& own = next.owners[host_.self];
    own.is_down = handed_over_ || (own.is_down && watch_.is_isolated());
    if (own.is_down) return;
    accuse(next);
    const bool hosts_references = means_.copies.references.table().objects().size() > 0;
    if (own.is_draining && !next.lists(host_.self) && (own.is_forced || !hosts_references))
      next.remove(host_.self);
    const auto first = std::ranges::find_if(next.owners, &Layout::Owner::is_up);
    if (first - next.owners.begin() == host_.self) plan(next);
  }

  void accuse(Layout& next) {
    const Time now = host_.now();
    for (MemberIndex owner = 0; owner < next.owners.size(); ++owner) {
      Layout::Owner& peer = next.owners[owner];
      if (!watch_.suspects(owner)) accusations_.erase(owner);
      if (!watch_.suspects(owner) || peer.has_left) continue;
      const auto [next_time, is_new] = accusations_.try_emplace(owner, now);
      if (is_new && !peer.is_down)
        means_.copies.log(LogLevel::kWarning, fmt::format("{} has gone silent", peer.name));
      if (peer.is_down) next_time->second = now + kPauseBetweenAccusations;
      peer.is_down |= now >= next_time->second;
    }
  }

  void plan(Layout& next) {
    std::vector<MemberIndex> usable;
    for (MemberIndex owner = 0; owner < next.owners.size(); ++owner) {
      const Layout::Owner& peer = next.owners[owner];
      if (peer.is_draining && peer.is_down && !next.lists(owner)) next.remove(owner);
      const bool is_wanted =
          std::ranges::any_of(next.chains, [owner](const Chain& chain) { return chain.wants(owner); });
      const bool is_awaited = is_wanted && watch_.down_for(owner) < config_.joining.replace_after;
      if (!peer.is_draining && (peer.is_up() || is_awaited)) usable.push_back(owner);
    }
    if (next == layout_ && planned_ == std::pair(layout_.version, usable)) return;
    place(next, usable);
    if (next == layout_) planned_ = {layout_.version, std::move(usable)};
  }

  const Host& host_;
  const MembershipConfig config_;
  MapKeeper map_;
  const Layout& layout_ = map_.layout();
  Watch watch_;
  ReplicationStats stats_;
  const ReplicaMeans means_;
  LocalReplicas replicas_;
  const Tensor nothing_ = Tensor::empty({0}, DType::kUInt8);

  std::vector<Wish> wishes_;
  std::map<MemberIndex, Time> accusations_;                     // when a suspect may next be marked as down
  std::pair<std::uint64_t, std::vector<MemberIndex>> planned_;  // the last map and owners that needed no move
  std::optional<Promise<>> handed_over_;                        // if the owner is stopping
  std::uint64_t followed_version_ = layout_.version;
  Time leaves_at_ = kNever;
  Time next_beat_;
  bool is_review_due_ = false;
  bool was_member_ = true;
  bool is_halted_ = false;
};

}  // namespace

std::unique_ptr<Copies> membership(const CopyMeans& means, MembershipConfig config,
                                   std::function<void(PartitionId)> end_leases) {
  return std::make_unique<Membership>(means, std::move(config), std::move(end_leases));
}

}  // namespace tensorhold
