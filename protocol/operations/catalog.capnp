# Operations that name, create, tune and drop objects.
@0xdcf235da22c55e85;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".ObjectKey;
using import "/protocol/codec/common.capnp".Ref;
using import "/protocol/codec/common.capnp".SetSpec;
using import "/protocol/codec/common.capnp".Setting;

struct Catalog {
  union {
    unset @0 :Void;
    bind @1 :Bind;                        # at the name's home. -> done
    lookup @2 :Text;                      # at the name's home. -> value, held
    open @3 :Open;                        # at the name's home. -> opened, or number (a claim's generation), held
    createShard @4 :CreateShard;          # stores one shard of a generation. -> done
    commit @5 :Commit;                    # at the home; fails with Expired if the claim has lapsed. -> done
    unname @6 :Text;                      # at the home: ends the name, or the claim on it. -> opened; a number for a
                                          # publication; or done
    listGenerations @7 :ListGenerations;  # -> numbers, the generations that have a shard here
    remove @8 :ObjectKey;                 # deletes a shard, if it is there. -> done
    configure @9 :Configure;              # -> done
  }
}

struct Bind {
  name @0 :Text;
  ref @1 :Ref;
}

struct Open {
  # Waits while someone else holds the claim on the name.
  name @0 :Text;
  claim @1 :Bool;         # if there is no such set, grant the right to create it
  table @2 :Bool;         # what the caller takes the name for; anything else is a Conflict
}

struct CreateShard {
  # The payload is this owner's slices, as they are stored.
  set @0 :ObjectKey;
  spec @1 :SetSpec;
  homeHistory @2 :UInt64; # refused while a shard of this name is in use that the home made in another history:
                          # the home has lost that object, and nobody has dropped it
}

struct Commit {
  set @0 :ObjectKey;
  incarnations @1 :List(UInt64);
}

struct ListGenerations {
  name @0 :Text;
  homeHistory @1 :UInt64; # unless it is 0, the request fails as a CreateShard would
}

struct Configure {
  set @0 :ObjectKey;
  changes @1 :List(Setting);
}
