// A running copy's place in its chain: what it takes from the one before, passes on, and confirms.
#pragma once

#include <map>
#include <memory>

#include "services/replica/catch_up.h"
#include "services/replica/intake.h"

namespace tensorhold {

// A newcomer, a follower or a head. See Note [Chains]. Confined to the loop.
class Replica final : public Backing, public std::enable_shared_from_this<Replica> {
 public:
  // What the owner as a whole allows.
  struct Leave {
    bool to_catch_up = false;  // another copy
    bool to_hand_over = false;
  };

  // One that has woken, and a newcomer that was invited in `epoch`.
  Replica(const ReplicaMeans& means, StoreId store, std::shared_ptr<Copy> copy)
      : means_(means), store_(store), copy_(std::move(copy)) {}
  Replica(const ReplicaMeans& means, StoreId store, std::uint64_t epoch)
      : means_(means),
        store_(store),
        intake_(std::make_unique<Intake>(means, store)),
        epoch_(epoch),
        is_newcomer_(true) {}

  StoreId store() const { return store_; }
  Copy* copy() const { return pause_ || is_closed_ ? nullptr : copy_.get(); }
  bool is_head() const { return copy() != nullptr && copy_->head() != nullptr; }
  bool is_newcomer() const { return is_newcomer_; }
  bool is_sending_state() const { return catch_up_ != nullptr; }
  bool is_taking_state(Time now) const;

  // False once it has failed, or the chain has no more use for it.
  bool belongs_to(const Chain& chain) const;

  // These two are in roles.cpp, and for a chain that it belongs to. What propose() asks for is about to be
  // sent.
  void review(const Chain& chain, Leave leave);
  void propose(Chain& chain, bool is_stopping);

  // In its current epoch.
  Future<Answer> take(const op::Relay& relay, Tensor payload);

  void on_tick(Time now);
  Time next_tick() const;

  // It may be destroyed when the future is complete.
  Future<> close();

  bool is_needed() const override { return is_backed_; }
  std::uint64_t parcels_sent() const override { return log_.last(); }
  Future<> confirmed(std::uint64_t parcels) override;
  Future<> share_tags() override;

 private:
  // A head that has stopped, to hand over.
  struct Pause {
    Future<> over;  // nothing of the head runs any more
  };

  const Quarters& quarters() const { return copy_ ? copy_->quarters() : intake_->quarters(); }

  Future<Answer> take_parcel(std::uint64_t number, Tensor parcel);
  Future<Answer> take_state(op::Relay relay, Tensor payload);
  Future<> apply_parcels();
  void collect();
  void advance();
  Task advance_later();
  Time next_question() const;
  Future<> send_tags_to(NextCopy to);
  void fail(const Error& error);

  // In roles.cpp.
  void enter_epoch(const Chain& chain);
  void review_catch_up(const Chain& chain, bool may_start);
  bool is_fit_newcomer(const Chain& chain, MemberIndex owner) const;
  void end_catch_up(bool has_succeeded);
  void review_backing();
  bool has_receiver() const { return next_ || catch_up_; }
  Future<> take_over();
  bool should_hand_over(const Chain& chain) const;
  void stop_leading();
  void become_follower();
  bool propose_deletions(Chain& chain, bool is_stopping) const;
  void propose_as_head(Chain& chain) const;

  const ReplicaMeans& means_;
  const StoreId store_;
  std::unique_ptr<Intake> intake_;
  std::shared_ptr<Copy> copy_;
  std::shared_ptr<Outlet> outlet_;  // of a head

  ParcelLog log_;
  std::uint64_t applied_ = 0;
  std::uint64_t confirmed_ = 0;
  std::map<std::uint64_t, Promise<>> waiting_;  // for a parcel to be confirmed
  std::optional<NextCopy> previous_;
  std::shared_ptr<Downlink> next_;
  std::unique_ptr<CatchUp> catch_up_;
  SerialQueue tag_queue_;

  std::uint64_t epoch_ = 0;
  std::uint64_t stopped_in_ = 0;   // the epoch in which it stopped leading
  std::uint64_t appended_in_ = 0;  // that in which it has proposed its newcomer
  std::uint64_t tags_shared_in_ = 0;
  std::optional<Pause> pause_;
  bool is_newcomer_ = false;
  bool has_moment_ = !is_newcomer_;
  bool is_applying_ = false;
  bool is_changing_role_ = false;
  bool had_proposal_ = false;
  bool is_backed_ = false;
  bool lacks_copies_ = false;  // fewer than min_copies
  bool has_failed_ = false;
  bool is_closed_ = false;
  int requests_for_state_ = 0;  // that are under way
  Time last_heard_;
  Time next_catch_up_;
  std::uint32_t failed_catch_ups_ = 0;
};

}  // namespace tensorhold
