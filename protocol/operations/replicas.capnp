# What the copies of a partition send each other, and what operators ask of a replicated cluster.
@0xb7c4e0925d13af68;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

struct Replicas {
  union {
    unset @0 :Void;
    relay @1 :Relay;
    rearrange @2 :Rearrange;  # -> number: the version of the map that has the change
  }
}

struct Relay {
  # From a copy to the next in its chain, or from a tail to a newcomer. Fails with Stale in another epoch.
  partition @0 :UInt32;
  epoch @1 :UInt64;
  copy @2 :UInt64;      # the receiver's id
  kind @3 :UInt8;
  # 0 parcel:    the payload is entry `number` of the stream, or nothing. -> number, once the chain's rest has it:
  #              1 if any of those has no more room for objects, and else 0
  # 1 invite:    makes a newcomer with this id. -> done
  # 2 moment:    the payload is what the partition knows beside its objects, after parcel `number`. -> done
  # 3 object:    the payload is a record. -> done
  # 4 page:      the payload is a page of the last object. -> done
  # 5 seal:      the state is whole. -> done, once a restart would bring it back
  # 6 tags:      the payload has the ids of the sender's `number` sound checkpoints, and then those of removed
  #              ones. -> numbers: the receiver's sound ones, once it has settled with the chain's rest and has sent
  #              back those that the sender lacks
  # The rest may also go to the copy before.
  # 7 newFolder: the files of a checkpoint follow. -> done
  # 8 file:      the payload is the next bytes of the file `name`, from `number` on. -> done
  # 9 folder:    that was all of them. -> done
  number @4 :UInt64;
  name @5 :Text;
  delivery @6 :UInt64;  # of the last three kinds: random for each folder, and odd if it goes to the copy before
}

struct Rearrange {
  action @0 :UInt8;     # 0 drain `owner`, 1 set the copies to `number`, 2 recover partition `number`
  owner @1 :Text;
  number @2 :Int64;
  force @3 :Bool;
}
