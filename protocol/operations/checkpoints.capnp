# Checkpoints, backups, one object's whole state, and imports. docs/formats.md specifies records and pages.
@0x8cffbfae21c61214;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;
using import "/protocol/codec/common.capnp".ObjectKey;
using import "/protocol/codec/common.capnp".SetSpec;

struct Checkpoints {
  union {
    unset @0 :Void;
    checkpoint @1 :Checkpoint;
    dump @2 :Cut;               # the next of the owner's named objects, or of a page of it; a cut starts anew.
                                # -> value: a record as a str, a page as a dict of tensors, or None at the end
    load @3 :Load;              # -> done
    readState @4 :ReadState;
    writeState @5 :WriteState;  # -> done
    importStep @6 :Import;      # -> done
    hold @7 :Hold;
  }
}

struct Hold {
  # The steps before a cut of several partitions. `pushes`, and the numbers of a reply, are triples: a client's
  # origin, an object's generation, and the call of that client's last push to that object.
  action @0 :Action;
  id @1 :UInt64;          # random, and the same on all owners
  pushes @2 :List(UInt64);
  forCheckpoint @3 :Bool; # `ask` then waits for a checkpoint that is under way, and `hold` fails with Stale

  enum Action {
    ask @0;               # -> numbers: 1 if anything has changed since the last checkpoint, or else 0; and the
                          # ids of the sound checkpoints of all objects, the newest first
    hold @1;              # starts no more writes. -> numbers
    level @2;             # lets each client through up to its `pushes`, and waits for those. -> numbers
    release @3;           # -> done. A cut releases too, and a hold lapses by itself
  }
}

struct Cut {
  # The error Stale says that the caller should make another cut, on all partitions.
  hold @0 :UInt64;        # the one that must still stand, if any
  attempt @1 :UInt32;     # each doubles the time for which pushes may wait for this cut's pages
}

struct Checkpoint {
  action @0 :Action;
  tag @1 :Text;
  id @2 :UInt64;          # random, and the same on all owners
  names @3 :List(Text);   # to create: only these objects, or all if there is none. To restore: these
  generations @4 :List(UInt64);  # to restore: one for each name; its other generations are removed
  cut @5 :Cut;            # to create
  periodic @6 :Bool;      # likewise
  common @7 :UInt64;      # likewise: the newest checkpoint that all partitions have, which is to be kept

  enum Action {
    create @0;            # after the lease's earlier requests on sets and tables. -> number, of bytes written
    supersede @1;         # removes the checkpoints that have the tag, but for the one with the id. -> number
    remove @2;            # all that have the tag. -> number
    check @3;             # fails as a restore would for damage or lack of room. -> value: a tuple for each
                          # shard, of its name, its generation and, at the home, the number of shards
    restore @4;           # -> done
    find @5;              # -> numbers: for each checkpoint that has the one set that is named, the newest first,
                          # its id and the set's position in it
    goBack @6;            # as restore, for a set whose shards a loss has left at different positions
  }
}

struct Load {
  # Like CreateShard, for a shard that comes with its optimizer state, in many requests. A lease loads one
  # at a time, and nothing of it shows before the last.
  record @0 :Text;        # if set, starts a shard
  page @1 :List(Node);    # a dict of tensors
  last @2 :Bool;
}

struct ReadState {
  # A page of this owner's shard. It holds nothing on the owner. -> value: a tuple of the shard's version, the
  # page, and the section and cursor that come next; the section is None after the last page.
  set @0 :ObjectKey;
  digest @1 :Bool;        # of a table: in place of the page, the sum of the hashes of its rows
  section @2 :UInt64;     # both 0 to begin
  cursor @3 :UInt64;
}

struct WriteState {
  # Builds a new state beside a shard, and then puts it in the shard's place. A load ends with its lease.
  set @0 :ObjectKey;
  action @1 :Action;
  load @2 :UInt64;        # random
  version @3 :UInt64;     # to begin
  page @4 :List(Node);    # to add: a dict of tensors

  enum Action {
    begin @0;
    add @1;
    finish @2;            # the last step that can refuse the state
    install @3;
    abandon @4;
  }
}

struct Import {
  # Values wait under the lease until every owner has accepted its share. A step that fails ends the import.
  action @0 :Action;
  set @1 :ObjectKey;
  spec @2 :SetSpec;       # to create; and to apply, when only its metadata counts
  homeHistory @3 :UInt64; # as in CreateShard
  slices @4 :List(UInt32);
  rows @5 :Int64;
  removed @6 :Int64;

  enum Action {
    create @0;            # begins, for a new table
    overwrite @1;         # begins, for an object that exists -> a value: the shard's mark
    stage @2;             # the payload is `slices` as they are stored, or `rows` ids and their float32 rows,
                          # and then `removed` ids
    check @3;             # fails unless there is room, and no row would be evicted
    apply @4;             # for a new table, in place of a CreateShard. It fails if the mark has changed
  }
}
