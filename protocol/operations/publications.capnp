# Operations on published versions. A version goes by its name and a random id, in place of a generation.
@0xa910454a8c668e87;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".ObjectKey;

struct Publications {
  union {
    unset @0 :Void;
    offer @1 :Offer;          # at the name's home. -> numbers, held: the id, the likely number, the home's history,
                              # the bytes of all ranks. The payload is a RankTask
    stagePart @2 :StagePart;  # -> done
    publish @3 :Publish;      # at the name's home. -> number, the version's
    latest @4 :Latest;        # at the name's home. -> numbers: none; or the number, the id and the epoch, with the
                              # Outline in the payload
    unpin @5 :Unpin;          # at the name's home. -> done
    readPart @6 :ReadPart;    # -> number: 0 if the payload has the views, and 1 if it has a patch
    tidy @7 :TidyVersions;    # -> number, unless the action says otherwise
    census @8 :List(CensusQuestion);  # at the names' home. -> numbers: for each 0 (live), 1 (dead) or 2 (unknown)
  }
}

struct Offer {
  # The payload is this rank's Outline. The reply waits for all ranks that give the same name, group and version.
  name @0 :Text;
  version @1 :Int64;
  exact @2 :Bool;             # if not, the version is at least that, and above all that the name has had
  rank @3 :UInt32;
  ranks @4 :UInt32;
  group @5 :Text;
  keep @6 :UInt32;
  restoredHighest @7 :Int64 = -1;  # from a backup, whose Outline is final: the highest number that the name has had.
                              # It keeps its number. With `exact` the name must be free
}

struct StagePart {
  # The payload is the part.
  version @0 :ObjectKey;
  part @1 :UInt64;
  number @2 :Int64;           # these two are from the offer's reply
  history @3 :UInt64;
}

struct Publish {
  # The payload has a checksum for each proof of the rank's task. The reply waits for all ranks.
  version @0 :ObjectKey;
  rank @1 :UInt32;
}

struct Latest {
  name @0 :Text;
  least @1 :UInt64;           # the lowest version that will do
  otherwise @2 :Otherwise;
  exact @3 :Bool;             # only that version will do, and it need not be the current one
  pin @4 :UInt64;             # the caller's id for its hold on the version, which lasts as long as its session
  seenEpoch @5 :UInt64;       # unless 0, the caller has seen the version least - 1 or a later one, in that epoch

  enum Otherwise {
    fail @0;
    wait @1;
    none @2;
  }
}

struct Unpin {
  name @0 :Text;
  pin @1 :UInt64;
}

struct ReadPart {
  # The payload has Int64s. For each view: its offset in bytes, its dtype, that in which it travels, its rank, its
  # extents, and its strides in bytes. Fails with NotFound if the part is not here.
  version @0 :ObjectKey;
  part @1 :UInt64;
  since @2 :Int64 = -1;       # the version whose views the caller has
}

struct TidyVersions {
  name @0 :Text;
  action @1 :UInt8;
  # 0 sweep:        frees the parts of the name's versions that its home calls dead, and counts those versions
  # 1 sweepOrphans: also of those that the home does not know
  # 2 makeRoom:     as 0. It then breaks off the replies that use freed parts, and waits for that memory
  # 3 expire:       ends the oldest version that only readers hold, of this name or, for "", of any whose home this
  #                 is. -> value, its name; or done
  # 4 askForRoom:   1 if each copy on this owner could have `bytes` of the version, and else 0
  # 5 spare:        while its reply is held, this partition calls no version of any name dead
  version @2 :UInt64;
  bytes @3 :UInt64;
}

struct CensusQuestion {
  version @0 :ObjectKey;
  history @1 :UInt64;         # in which the home made it
}
