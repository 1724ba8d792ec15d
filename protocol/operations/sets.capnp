# Operations on parameter sets.
@0xb5dcee93c3dee659;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".ObjectKey;
using import "/protocol/codec/common.capnp".Piece;
using import "/protocol/codec/common.capnp".Setting;

struct Sets {
  union {
    unset @0 :Void;
    request @1 :SetRequest;  # -> number, the shard's version. If the set spans partitions, it goes to all of
                             # them. -> numbers: the version and the position in the set's order; none, if the
                             # home's reply tells what happened; or one, if only the pull has to start again
    leave @2 :ObjectKey;     # the lease stops being a worker of the set, if it is one. -> done
    vote @3 :Vote;
    standing @4 :ObjectKey;  # to the home. -> numbers: the version, and the bits of a double: when the set last
                             # went back to a checkpoint
  }
}

struct SetRequest {
  # One atomic turn on a shard: the writes, whole or not at all, then the reads. Under sync or bounded, the
  # reads of a worker take a later turn, once it may go on; its lease's requests on the set wait behind.
  set @0 :ObjectKey;
  action @1 :Action;
  writes @2 :List(Piece); # in the request's payload
  reads @3 :List(Piece);  # in the reply's
  basis @4 :UInt64;       # of a push: 1 + the version that it was computed from, or 0 if that is unknown
  groups @5 :List(Group); # of a push: tunables for this step alone. A sync round takes those of its first push
  othersRead @6 :Bool;    # the call pulls, if not from this shard
  isRollCall @7 :Bool;    # an owner's pull of nothing, which has the home compare the shards' positions

  struct Group {
    keys @0 :List(UInt32);  # none stands for all those that no other group has
    settings @1 :List(Setting);
  }

  enum Action {
    pull @0;
    push @1;
    assign @2;
  }
}

struct Vote {
  # From a shard's owner to the home of an object that spans partitions. The reply to `ready` comes when the
  # home has dealt with its own request of that call. -> numbers: a verdict, the home's position, and the origin
  # and number of each call that was decided after the voter's position. Two zeros close a round.
  #
  # Verdicts: 0, the call is over; 1, read at that position; 2, vote again; 3, the home has no such object.
  set @0 :ObjectKey;
  action @1 :Action;
  voter @2 :UInt32;       # a partition
  origin @3 :UInt64;
  call @4 :UInt64;
  position @5 :UInt64;    # the last decision that the voter has followed
  kept @6 :UInt64;        # the last that it would still have after a restart
  isStuck @7 :Bool;       # it cannot follow the next
  hasLost @8 :Bool;       # it started with a loss, and the object has not been written since
  tenure @9 :UInt64;      # the epoch in which the sender became the voter's head

  enum Action {
    ready @0;             # the voter will follow whatever the home decides about the call
    readyToReplace @1;    # likewise, and the call gives the shard a whole new state, whatever its position
    withdraw @2;          # the call will not be decided, unless it is. With no call, this only asks for news
  }
}
