#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_cut(wire::Cut::Builder to, const op::Cut& cut) {
  to.setHold(cut.hold);
  to.setAttempt(cut.attempt);
}

op::Cut read_cut(wire::Cut::Reader from) { return {from.getHold(), from.getAttempt()}; }

void write_operation(wire::Checkpoints::Builder to, const op::Hold& hold) {
  auto body = to.initHold();
  body.setAction(static_cast<wire::Hold::Action>(hold.action));
  body.setId(hold.id);
  body.setForCheckpoint(hold.for_checkpoint);
  body.setPushes(array(hold.pushes));
}

void write_operation(wire::Checkpoints::Builder to, const op::Checkpoint& checkpoint) {
  auto body = to.initCheckpoint();
  body.setAction(static_cast<wire::Checkpoint::Action>(checkpoint.action));
  body.setTag(text(checkpoint.tag));
  body.setId(checkpoint.id);
  write_cut(body.initCut(), checkpoint.cut);
  body.setCommon(checkpoint.common);
  body.setPeriodic(checkpoint.periodic);
  body.setGenerations(array(checkpoint.generations));
  auto names = body.initNames(count(checkpoint.names));
  for (unsigned i = 0; i < names.size(); ++i) names.set(i, text(checkpoint.names[i]));
}

void write_operation(wire::Checkpoints::Builder to, const op::Dump& dump) {
  dump.anew ? write_cut(to.initDump(), *dump.anew) : to.adoptDump({});
}

void write_operation(wire::Checkpoints::Builder to, const op::Load& load) {
  auto body = to.initLoad();
  body.setRecord(text(load.record));
  write(body.initPage(count(load.page)), load.page);
  body.setLast(load.last);
}

void write_operation(wire::Checkpoints::Builder to, const op::ReadState& state) {
  auto body = to.initReadState();
  write(body.initSet(), state.set);
  body.setDigest(state.digest);
  body.setSection(state.section);
  body.setCursor(state.cursor);
}

void write_operation(wire::Checkpoints::Builder to, const op::WriteState& state) {
  auto body = to.initWriteState();
  write(body.initSet(), state.set);
  body.setAction(static_cast<wire::WriteState::Action>(state.action));
  body.setLoad(state.load);
  body.setVersion(state.version);
  write(body.initPage(count(state.page)), state.page);
}

void write_operation(wire::Checkpoints::Builder to, const op::Import& step) {
  auto body = to.initImportStep();
  body.setAction(static_cast<wire::Import::Action>(step.action));
  write(body.initSet(), step.set);
  write(body.initSpec(), step.spec);
  body.setHomeHistory(step.home_history);
  body.setSlices(array(step.slices));
  body.setRows(step.rows);
  body.setRemoved(step.removed);
}

}  // namespace

bool write_checkpoints(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::CheckpointFamily(), operation,
                      [&](const auto& member) { write_operation(to.initCheckpoints(), member); });
}

Operation read(wire::Checkpoints::Reader from) {
  switch (from.which()) {
    case wire::Checkpoints::CHECKPOINT: {
      const auto body = from.getCheckpoint();
      return op::Checkpoint{enumerator(body.getAction(), op::Checkpoint::Action::kGoBack),
                            text(body.getTag()),
                            body.getId(),
                            each(body.getNames(), [](capnp::Text::Reader name) { return text(name); }),
                            numbers(body.getGenerations()),
                            read_cut(body.getCut()),
                            body.getPeriodic(),
                            body.getCommon()};
    }
    case wire::Checkpoints::DUMP:
      return op::Dump{from.hasDump() ? std::optional(read_cut(from.getDump())) : std::nullopt};
    case wire::Checkpoints::HOLD: {
      const auto body = from.getHold();
      return op::Hold{enumerator(body.getAction(), op::Hold::Action::kRelease), body.getId(),
                      numbers(body.getPushes()), body.getForCheckpoint()};
    }
    case wire::Checkpoints::LOAD: {
      const auto body = from.getLoad();
      return op::Load{text(body.getRecord()), read(body.getPage()), body.getLast()};
    }
    case wire::Checkpoints::READ_STATE: {
      const auto body = from.getReadState();
      return op::ReadState{read(body.getSet()), body.getDigest(), body.getSection(), body.getCursor()};
    }
    case wire::Checkpoints::WRITE_STATE: {
      const auto body = from.getWriteState();
      return op::WriteState{read(body.getSet()),
                            enumerator(body.getAction(), op::WriteState::Action::kAbandon), body.getLoad(),
                            body.getVersion(), read(body.getPage())};
    }
    case wire::Checkpoints::IMPORT_STEP: {
      const auto body = from.getImportStep();
      return op::Import{enumerator(body.getAction(), op::Import::Action::kApply),
                        read(body.getSet()),
                        read(body.getSpec()),
                        body.getHomeHistory(),
                        numbers(body.getSlices()),
                        body.getRows(),
                        body.getRemoved()};
    }
    case wire::Checkpoints::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
