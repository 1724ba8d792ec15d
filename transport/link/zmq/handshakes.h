// How the handshakes of a dialling socket end. ZeroMQ tells that only to a monitor.
#pragma once

#include "transport/link/zmq/zmq_calls.h"

namespace tensorhold {

class Handshakes {
 public:
  struct Tally {
    bool key_refused = false;
    bool other_mechanism = false;  // one side has keys, and the other has not
    int cut_off = 0;               // in a row, with no reason given

    // What the socket has made of that so far.
    bool asks_witness = false;
    bool owner_wants_keys = false;
  };

  // Before `watched` connects. It must outlive this.
  Handshakes(zmq::context_t& context, zmq::socket_t& watched);
  Handshakes(const Handshakes&) = delete;
  Handshakes& operator=(const Handshakes&) = delete;
  ~Handshakes();

  // Since the last one that succeeded.
  Tally& tally();

 private:
  zmq::socket_t& watched_;
  zmq::socket_t monitor_;
  Tally tally_;
};

}  // namespace tensorhold
