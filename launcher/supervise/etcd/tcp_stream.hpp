// A Stream over plain TCP. Used in the main process.
#pragma once

#include "dlrun/base/network.hpp"
#include "supervise/etcd/stream.hpp"

namespace dlrun {

class TcpStream final : public Stream {
 public:
  TcpStream(const Endpoint& server, Clock::time_point deadline);
  ~TcpStream() override;

  void write(std::string_view bytes, Clock::time_point deadline) override;
  std::size_t read(std::span<char> buffer, Clock::time_point deadline) override;

  // For a layer that reads and writes the socket itself. It does not block.
  int socket() const { return socket_.get(); }
  void wait_for(short poll_events, Clock::time_point deadline) const;

 private:
  FileDescriptor socket_;
};

}  // namespace dlrun
