#include "transport/session/downloader.h"

#include <utility>

namespace tensorhold {

bool Downloader::on_reply(Pending& pending, const Reply& reply, const Packet& packet, Time now) {
  pending.reply = reply;
  if (reply.failure && pending.has_written) {
    pending.reply.failure = reply.failure->at(reply.failure->owner(), Outcome::kRan);
  }
  pending.answered = now;
  if (exporter_ != nullptr) exporter_->on_reply(reply, now);

  const bool fits = pending.sink && pending.sink->bytes() == reply.payload_bytes;
  pending.missed_sink = pending.sink && !fits;
  const Device device = reply.movable ? pending.device : Device();
  Download download{
      &pending, fits ? Arrival(std::move(*pending.sink)) : Arrival(reply.payload_bytes, pool_, device), fits};
  pending.sink.reset();
  if (append(download, packet)) return true;
  partial_ = std::move(download);
  return false;
}

bool Downloader::on_chunk(const Packet& packet) {
  if (!append(*partial_, packet)) return false;
  partial_.reset();
  return true;
}

bool Downloader::append(Download& download, const Packet& packet) const {
  const std::optional<Place>& place = packet.place;
  if (!place || exporter_ == nullptr) {
    download.arrival.append(packet.data.bytes);
  } else if (place->region == Place::kSink && download.into_sink) {
    download.arrival.skip(place->bytes);  // the owner has written it there
  } else {
    download.arrival.append(exporter_->chunk_at(*place));
  }
  if (!download.arrival.whole()) return false;
  download.pending->data = download.arrival.buffer();
  return true;
}

void Downloader::cancel(const Pending& pending) {
  if (under_way() == &pending) partial_.reset();
}

void Downloader::break_off() {
  if (partial_ && partial_->into_sink) partial_->pending->sink = partial_->arrival.take_sink();
  partial_.reset();
}

}  // namespace tensorhold
