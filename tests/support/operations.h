// Every operation and every result, with no field left at its default.
#pragma once

#include <vector>

#include "protocol/codec/body.h"

namespace tensorhold {

inline WireValue sample_value() {
  using Kind = node::Container::Kind;
  return {node::Container{Kind::kTuple, 2},
          node::Container{Kind::kList, 8},
          std::monostate{},
          true,
          std::int64_t{-5},
          2.5,
          node::Blob{true, 3},
          node::Blob{false, 5},
          node::Array{DType::kBFloat16, {2, 4}},
          WireRef{0, {21, 22}, 0, 0},
          node::Container{Kind::kDict, 1},
          std::string("k\0y", 3),
          std::int64_t{1}};
}

// The payload that sample_value() and the other samples describe.
inline constexpr std::size_t kSamplePayloadBytes = 48;

inline SetSpec sample_spec() {
  return {{{"w", {3, 4}, DType::kFloat16, true, false}}, {{0, 0, 0, 12}}, Optimizer(Adam{.lr = 0.5})};
}

inline SetSpec sample_spec(const Consistency& consistency, Device device = {}) {
  SetSpec spec = sample_spec();
  spec.consistency = consistency;
  spec.device = device;
  return spec;
}

inline SetSpec sample_table(const Initializer& init) {
  return {.optimizer = Optimizer(RowwiseAdagrad{}), .table = TableSpec{2, init, 3, Duration(4), 5}};
}

inline std::vector<Operation> sample_operations() {
  const WireRef ref{0, {21, 22}, 23, 24};
  const ObjectKey set{"mlp", 31, 32};
  const ObjectKey table{"users", 33, 34};
  return {
      op::Put{sample_value()},
      op::Put{sample_value(), {Device::Kind::kCuda, 1}},
      op::Fetch{ref, false},
      op::Fetch{ref, true},
      op::Fork{ref, "name"},
      op::Drop{{1, 2}},
      op::Call{"identity", std::nullopt, sample_value(), false},
      op::Call{"add", ref, sample_value(), true},
      op::Barrier{"name", 2},
      op::Share{ref, Duration(7), 2},
      op::Adopt{8, 9},
      op::Bind{"name", ref},
      op::Lookup{"name"},
      op::Open{"mlp", true},
      op::CreateShard{set, sample_spec()},
      op::Commit{set, {4}},
      op::SetRequest{set, op::SetRequest::Action::kPush, {{0, DType::kFloat32}}, {{0, DType::kFloat16}}, 0},
      op::CreateShard{{"sync", 35, 36}, sample_spec(Sync{3, 2, Duration(1)})},
      op::CreateShard{{"bounded", 37, 38}, sample_spec(Bounded{2})},
      op::CreateShard{{"gpu", 39, 40}, sample_spec(Async{}, {Device::Kind::kCuda, 2})},
      op::Leave{set},
      op::AskStanding{set},
      op::Open{"users", true, true},
      op::CreateShard{table, sample_table(Normal{0.5, 1})},
      op::CreateShard{table, sample_table(Uniform{-1, 1, 2})},
      op::CreateShard{table, sample_table(Constant{3})},
      op::Rows{op::Rows::Action::kPush, {{table, 4, DType::kFloat16}}},
      op::Scan{table, 1, true},
      op::Changes{table, 2, true, 3, 4, 5},
      op::Offer{"policy", 3, true, 1, 2, "run", 4, 5},
      op::StagePart{{"policy", 7}, 1, 3, 9},
      op::Publish{{"policy", 7}, 1},
      op::Latest{"policy", 2, op::Latest::Otherwise::kNone, true, 11, 12},
      op::Unpin{"policy", 11},
      op::ReadPart{{"policy", 7}, 1, 2},
      op::TidyVersions{"policy", op::TidyVersions::Action::kExpire},
      op::Census{{{{"policy", 7}, 9}}},
      op::Configure{set, {{"lr", 0.25}}},
      op::ListGenerations{"mlp"},
      op::Unname{"mlp"},
      op::Remove{set},
      op::CountRejectedPush{op::CountRejectedPush::Reason::kMalformed},
      op::Inspect{"refs", {node::Container{node::Container::Kind::kDict, 0}}},
      op::Revoke{"alice"},
      op::RecordSpans{Duration(9)},
      op::CreateShard{table, sample_table(Zeros()), 41},
      op::Checkpoint{op::Checkpoint::Action::kCreate, "tag", 42, {"mlp"}},
      op::Checkpoint{op::Checkpoint::Action::kRestore, "tag", 42, {"mlp"}, {31}},
      op::Dump{op::Cut{0, 1}},
      op::Load{"{}", sample_value(), true},
      op::ListGenerations{"users", 41},
      op::SetRequest{set, op::SetRequest::Action::kPush, {{0}}, {}, std::nullopt, {{{0}, {{"lr", 0.125}}}}},
      op::Hold{op::Hold::Action::kLevel, 1, {2, 3, 4}, true},
      op::Checkpoint{op::Checkpoint::Action::kCreate, "", 43, {}, {}, {1, 2}, true, 42},
      op::Checkpoint{op::Checkpoint::Action::kFind, "", 0, {"mlp"}, {31}},
      op::Vote{set, op::Vote::Action::kWithdraw, 1, {2, 3}, 4, 5, true, true, 6},
      op::Relay{1, 2, 3, op::Relay::Kind::kFile, 4, "page", 5},
      op::Rearrange{op::Rearrange::Action::kRecover, "ps-1", 2, true},
      op::Rows{op::Rows::Action::kPush, {{table, 2, DType::kFloat64, {{"lr", 0.125}}}}},
      op::ReadState{table, true, 1, 2},
      op::WriteState{set, op::WriteState::Action::kAdd, 1, 2, sample_value()},
      op::Import{op::Import::Action::kStage, set, sample_spec(), 41, {0}, 3}};
}

inline std::vector<Result> sample_results() {
  const Error error = Error::remote({"ValueError", "text", "traceback"}).at("ps-1", Outcome::kUnknown);
  return {result::Done{},
          error,
          sample_value(),
          result::Created{},
          result::Created{error},
          result::Number{5},
          result::Numbers{6, 7},
          ObjectId{8, 9},
          result::Opened{1, sample_spec(), {2}}};
}

}  // namespace tensorhold
