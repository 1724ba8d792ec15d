# The bodies that the transport's requests and replies carry. Each is a message of its own, in Cap'n Proto's
# unpacked stream framing. In the families' schemas, "-> x" names the member of Result that answers an operation.
@0xe281a9ef20a2bab4;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;
using import "/protocol/codec/common.capnp".ObjectId;
using import "/protocol/codec/common.capnp".SetSpec;
using import "/protocol/operations/references.capnp".References;
using import "/protocol/operations/functions.capnp".Functions;
using import "/protocol/operations/catalog.capnp".Catalog;
using import "/protocol/operations/sets.capnp".Sets;
using import "/protocol/operations/tables.capnp".Tables;
using import "/protocol/operations/publications.capnp".Publications;
using import "/protocol/operations/checkpoints.capnp".Checkpoints;
using import "/protocol/operations/admin.capnp".Admin;
using import "/protocol/operations/replicas.capnp".Replicas;
using import "/transport/failure.capnp".Failure;

struct Operation {
  partition @0 :UInt32;   # of an operation on named objects; 0 in one that is addressed to the process

  union {
    unset @1 :Void;
    references @2 :References;
    functions @3 :Functions;
    catalog @4 :Catalog;
    sets @5 :Sets;
    tables @6 :Tables;
    publications @7 :Publications;
    checkpoints @8 :Checkpoints;
    admin @9 :Admin;
    replicas @10 :Replicas;
  }
}

struct Result {
  union {
    unset @0 :Void;
    done @1 :Void;
    value @2 :List(Node);
    created @3 :Failure;  # the object exists; it holds this failure, if there is one
    number @4 :UInt64;
    numbers @5 :List(UInt64);
    adopted @6 :ObjectId;
    opened @7 :Opened;
  }

  struct Opened {
    generation @0 :UInt64;
    spec @1 :SetSpec;
    incarnations @2 :List(UInt64);  # by partition: the incarnation that took the shard, or 0
  }
}
