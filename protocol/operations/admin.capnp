# Reports, counters, traces and leases.
@0xc0a15f401ef594ca;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;

struct Admin {
  union {
    unset @0 :Void;
    inspect @1 :Inspect;          # -> value
    revoke @2 :Text;              # a holder's name, or a lease id in hex. -> number, of leases ended
    record @3 :Int64;             # -> done after this long, with the spans of all requests meanwhile
    countRejectedPush @4 :UInt8;  # the client refused a push: 0 not finite, 1 malformed. -> done
  }
}

struct Inspect {
  topic @0 :Text;
  arguments @1 :List(Node);  # a dict
  ofPartition @2 :Bool;      # it goes to a partition's head, and objects and checkpoints are only that one's
}
