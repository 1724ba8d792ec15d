// The requesters that this process has open, and what becomes of them at exit().
#pragma once

#include "transport/session/requester.h"

namespace tensorhold {

// From here until close_requester(), exit() finishes the requester's writes and says goodbye for it. The last
// reference to a requester often goes on its own thread, a moment after the caller's, and main() may return
// in that moment.
void note_open(Requester& requester);

// Finishes its writes and shuts it down, after which it may be destroyed. Waits, and cannot be interrupted.
void close_requester(Requester& requester);

// The two steps of exit(), for a program that takes them earlier. Only the first can be interrupted.
void finish_all_writes();
void shut_down_all();

}  // namespace tensorhold
