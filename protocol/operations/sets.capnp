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
    request @1 :SetRequest;  # -> number, the shard's version
    leave @2 :ObjectKey;     # the lease stops being a worker of the set, if it is one. -> done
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
