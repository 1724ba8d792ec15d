if(TENSORHOLD_SANITIZE STREQUAL thread)
  return() # the simulator has one thread
endif()

add_library(sim STATIC
  counting.cpp fake_disk.cpp journal_stories.cpp network.cpp push_program.cpp reference_program.cpp restart_programs.cpp
  storm.cpp timer_program.cpp training_program.cpp twin.cpp twin_program.cpp world.cpp world_owners.cpp
  replicas/cluster.cpp replicas/loss_programs.cpp replicas/programs.cpp replicas/publishing_stories.cpp replicas/stories.cpp)
target_include_directories(sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sim PUBLIC layer_owner)
target_compile_options(sim PRIVATE -O1)

tensorhold_test(sim
  SOURCES crash_stories_test.cpp damage_test.cpp deliveries_test.cpp journal_test.cpp race_stories_test.cpp
          restart_stories_test.cpp stories_test.cpp training_stories_test.cpp
  LIBRARIES sim)

# A program of its own, or the linker would take the standard library's functions from unoptimized tests.
tensorhold_test(seeds SOURCES seeds_test.cpp LIBRARIES sim)
target_compile_options(seeds_test PRIVATE -O2)
if(TENSORHOLD_SANITIZE)
  target_compile_definitions(seeds_test PRIVATE TENSORHOLD_DEFAULT_SEEDS=200)
  return()
endif()
target_compile_definitions(seeds_test PRIVATE TENSORHOLD_DEFAULT_SEEDS=2000)

add_library(mutant_main OBJECT mutant.cpp)
target_link_libraries(mutant_main PRIVATE sim)

# Proves that the simulator can fail: without `safeguard`, the test wants the violation `expected`. A further
# argument chooses one of the stories of stories.h, or another program than that with references.
function(mutant name file safeguard without expected)
  tensorhold_mutant(sim_without_${name} ${file} "${safeguard}" "${without}")
  target_compile_options(sim_without_${name} PRIVATE -O1)
  target_link_libraries(sim_without_${name} PRIVATE mutant_main sim)
  add_test(NAME Mutant.without_${name} COMMAND sim_without_${name} "${expected}" ${ARGN})
  set_tests_properties(Mutant.without_${name} PROPERTIES TIMEOUT 600)
endfunction()

mutant(pin rref/value/packing.cpp "forks_.push_back(std::move(fork))" "" "its last holder dropped it")
mutant(watermark rref/owner/fork_table.cpp "admitted || ref.incarnation" "ref.incarnation" "brought a freed object back")
mutant(duplicate_check transport/session/reliable_stream.cpp "return Verdict::kRepeat" "return Verdict::kNext" "ran twice")
mutant(file_sync storage/folder_writer.cpp "unsynced_.front()->sync()" "" "damaged" power)
mutant(folder_sync storage/folder_writer.cpp "disk_.sync_folder(above_)" "" "older than" power)
mutant(halt services/sets/sets.cpp "halted_" "false" "after a clean stop" timers)
mutant(entry services/sets/sets.cpp "partition_.commit(Cause{&incoming}, shard, write," "shard.set->apply(write," "twin differs" twins)
mutant(answers services/partition/sessions.cpp "answers.insert_or_assign(answers.end(), write.call, write.answer)" "(void)0"
  "ran twice" a_reply_is_lost)
mutant(ended_sessions services/partition/sessions.cpp "call < found->second.floor" "false"
  "ran twice" a_client_sleeps_past_its_session)
mutant(boot_check storage/progress.cpp "state == State::kWriting && !same_boot" "false"
  "was trusted" the_last_copy_loses_power)
mutant(unknown_outcome transport/session/session.cpp "pending.may_have_written()" "false"
  "is said not to have" a_deadline_passes_during_a_resend)
mutant(touches services/tables/row_request.cpp "!only_looks() &&" "(request_.writes() || !work.use.made.empty()) &&"
  "the owners differ" a_row_is_kept_alive_by_pulls)
mutant(withdrawal services/order/follower.cpp "is_unwanted && !writes" "is_unwanted"
  "the home had decided" a_commit_meets_its_deadline)
mutant(sync_before_replies services/journal/syncer.cpp "waiting_[journal_->written()].future()" "ready_future()"
  "that the home lost" the_home_dies_after_deciding)
mutant(levelling services/checkpoint/cuts.cpp "now >= held_->given_up_at || lagging().empty()" "true"
  "on one owner only" a_push_crosses_the_cut)
mutant(copy_aside services/tables/table_shard_snapshots.cpp "save(*snapshot, id, row)" "(void)snapshot"
  "saved after the cut" pushes_go_on_behind_the_cut)
add_test(NAME Mutant.without_copy_aside_in_a_catch_up COMMAND sim_without_copy_aside "copies differ" pushes_cross_a_catch_up)

mutant(confirmation services/replica/replica.cpp "std::min(held, next_->confirmed())" "held"
  "lacks an answered write" the_head_dies_after_replying)
mutant(epoch_check services/replica/replica.cpp "relay.epoch != epoch_ || (is_head() && relay.kind <= kTags) ||" ""
  "is stale" a_paused_head_wakes)
mutant(fence services/replica/replica.cpp "std::max(made, parcels + 1)" "made" "is stale" a_paused_head_wakes)
mutant(compare services/membership/map_keeper.cpp "compare_and_swap(expected," "compare_and_swap(store.read(),"
  "two heads" two_copies_suspect_each_other)
mutant(doubt services/replica/roles.cpp "appended_in_ == epoch_ ||" "" "lacks an answered write" a_swap_lands_late)
mutant(waiting_tail services/replica/catch_up.cpp "if (is_awaited_) return delivered()" "if (is_awaited_) return kAll"
  "lacks an answered write" a_swap_lands_late)
mutant(level_newcomer services/replica/catch_up.cpp "&& delivered() >= confirmed" ""
  "lacks an answered write" a_newcomer_is_behind)
mutant(first_checkpoint services/replica/replica.cpp "copy_->checkpoints().take_first()" "ready_future()"
  "disk lacks its state" a_newcomer_restarts_alone)
mutant(quiet_handover services/replica/roles.cpp "|| confirmed_ < log_.last()" "" "copies differ" a_handover_is_busy)
mutant(paused_handover services/replica/roles.cpp "&& stopped_in_ != epoch_" "" "two heads" a_handover_lands_late)
mutant(restart_check services/replica/roles.cpp "!other.is_running() ||" "" "went unnoticed" a_head_restarts_quickly)
mutant(waiting_sleeper services/replica/sleeper.cpp "other.is_running() &&" "false &&"
  "running copy was deleted" a_head_restarts_quickly)
mutant(followers_cut services/replica/following.cpp "copy.checkpoints().follow(*cut, turns)" "(void)std::tie(cut, turns)"
  "no checkpoint of it in common" blackouts)
mutant(cuts_for_new_copies services/replica/replica.cpp "Shared::kTagsAndCuts" "Shared::kTags"
  "no checkpoint of it in common" blackouts)
mutant(group services/publications/drafts.cpp "offer.group, offer.version)" "std::string(), offer.version)"
  "two runs" a_publisher_restarts)
mutant(reads_first transport/session/session.cpp "read_order_.holds(*pending, now, out)" "false"
  "a later push" pulls_keep_their_place)
mutant(sessions_in_catch_ups services/replica/catch_up.cpp "= partition.moment()" "= {partition.now(), partition.lineage()}"
  "the session of" a_reply_is_lost_across_a_move)
