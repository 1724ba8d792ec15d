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
  # 0 parcel:    the payload is entry `number` of the stream, or nothing. -> done, once the chain's rest has it
  # 1 invite:    makes a newcomer with this id. -> done
  # 2 moment:    the payload is what the partition knows beside its objects, after parcel `number`. -> done
  # 3 object:    the payload is a record. -> done
  # 4 page:      the payload is a page of the last object. -> done
  # 5 seal:      the state is whole. -> done, once a restart would bring it back
  # 6 tags:      the payload has the ids of all tagged checkpoints, and others go. -> numbers: those that are lacking.
  #              If none is, or `number` is 1, the reply waits until the chain's rest has the same
  # 7 file:      the payload is the next bytes of the file `name`, from `number` on, of a checkpoint. -> done
  # 8 folder:    the files since the last folder or tags are one checkpoint. -> done
  number @4 :UInt64;
  name @5 :Text;
}

struct Rearrange {
  action @0 :UInt8;     # 0 drain `owner`, 1 set the copies to `number`, 2 recover partition `number`
  owner @1 :Text;
  number @2 :Int64;
  force @3 :Bool;
}
