#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Sets::Builder to, const op::SetRequest& request) {
  auto body = to.initRequest();
  write(body.initSet(), request.set);
  body.setAction(static_cast<wire::SetRequest::Action>(request.action));
  write(body.initWrites(count(request.writes)), request.writes);
  write(body.initReads(count(request.reads)), request.reads);
  body.setOthersRead(request.others_read);
  body.setIsRollCall(request.is_roll_call);
  body.setBasis(request.basis ? *request.basis + 1 : 0);
  fill(body.initGroups(count(request.groups)), request.groups, [](auto item, const KeyGroup& group) {
    item.setKeys(array(group.keys));
    write(item.initSettings(count(group.settings)), group.settings);
  });
}

void write_operation(wire::Sets::Builder to, const op::Leave& leave) { write(to.initLeave(), leave.set); }

void write_operation(wire::Sets::Builder to, const op::AskStanding& ask) {
  write(to.initStanding(), ask.set);
}

void write_operation(wire::Sets::Builder to, const op::Vote& vote) {
  auto body = to.initVote();
  write(body.initSet(), vote.set);
  body.setAction(static_cast<wire::Vote::Action>(vote.action));
  body.setVoter(vote.voter);
  body.setOrigin(vote.call.origin);
  body.setCall(vote.call.number);
  body.setPosition(vote.position);
  body.setKept(vote.kept);
  body.setIsStuck(vote.is_stuck);
  body.setHasLost(vote.has_lost);
  body.setTenure(vote.tenure);
}

}  // namespace

bool write_sets(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::SetFamily(), operation,
                      [&](const auto& member) { write_operation(to.initSets(), member); });
}

Operation read(wire::Sets::Reader from) {
  switch (from.which()) {
    case wire::Sets::REQUEST: {
      const auto body = from.getRequest();
      const auto group = [](auto item) {
        return KeyGroup{numbers(item.getKeys()), read(item.getSettings())};
      };
      return op::SetRequest{read(body.getSet()),
                            enumerator(body.getAction(), op::SetRequest::Action::kAssign),
                            read(body.getWrites()),
                            read(body.getReads()),
                            body.getBasis() != 0 ? std::optional(body.getBasis() - 1) : std::nullopt,
                            each(body.getGroups(), group),
                            body.getOthersRead(),
                            body.getIsRollCall()};
    }
    case wire::Sets::LEAVE:
      return op::Leave{read(from.getLeave())};
    case wire::Sets::STANDING:
      return op::AskStanding{read(from.getStanding())};
    case wire::Sets::VOTE: {
      const auto body = from.getVote();
      return op::Vote{read(body.getSet()), enumerator(body.getAction(), op::Vote::Action::kWithdraw),
                      body.getVoter(),     {body.getOrigin(), body.getCall()},
                      body.getPosition(),  body.getKept(),
                      body.getIsStuck(),   body.getHasLost(),
                      body.getTenure()};
    }
    case wire::Sets::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
