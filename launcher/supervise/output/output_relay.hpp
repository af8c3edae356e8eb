// Sends the ranks' output to the coordinator's console, a window at a time. The agents share one budget, so the
// coordinator's memory stays bounded behind a slow reader, however many there are. Runs in the agent process.
#pragma once

#include <deque>
#include <functional>

#include "io/event_loop.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

class OutputRelay {
 public:
  using Sink = std::function<void(Output output, Callback written)>;

  OutputRelay(int agent_count, std::function<void(Output)> send);

  void write(Output output, Callback written);

  // The coordinator has written the oldest piece that was sent.
  void on_written();

  // The coordinator is gone. What it is not known to have written goes to `console` instead.
  void divert(const Sink& console);

 private:
  struct Waiting {
    Output output;
    Callback written;
    std::size_t sent = 0;
  };
  struct Sent {
    Output piece;
    Callback written;  // Only on the last piece of an Output.
  };

  void send_more();

  std::size_t window_;
  std::function<void(Output)> send_;
  std::deque<Waiting> waiting_;
  std::deque<Sent> sent_;
  std::size_t sent_size_ = 0;
};

}  // namespace dlrun
