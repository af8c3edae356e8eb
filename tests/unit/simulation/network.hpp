// TCP between simulated hosts. Messages arrive in order after a seeded delay. A cut holds them back, and each side
// gives the connection up after its own silence limit, unless the cut is mended first.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "scheduler.hpp"
#include "supervise/protocol/messages.hpp"
#include "timing.hpp"

namespace dlrun {

// Runs an action on the event loop of a process, which may be busy or stuck.
using Executor = std::function<void(Scheduler::Action)>;

inline void run_at_once(const Scheduler::Action& action) { action(); }

// One end of a connection.
class SimulatedSocket {
 public:
  SimulatedSocket(Scheduler& scheduler, const Timing& timing, std::string own_host, std::string server_endpoint)
      : host(std::move(own_host)),
        server(std::move(server_endpoint)),
        scheduler_(scheduler),
        timing_(timing),
        silence_timer_(scheduler) {}

  const SimulatedSocket& peer() const { return *peer_; }

  void send(const Message& message) {
    if (is_open_) peer_->receive(message);
  }

  void close(bool is_orderly = true) {
    is_dropped_ = true;
    silence_timer_.cancel();
    if (!is_open_) return;
    if (is_orderly) {
      is_open_ = false;
      peer_->receive(std::nullopt);
    } else {
      abort();
    }
  }

  std::string host;
  std::string server;  // "HOST:PORT", the same at both ends.
  Executor executor = run_at_once;
  std::function<void(const Message&)> on_message = [](const Message& /*unread*/) {};
  std::function<void(LinkEnd, const std::string& reason)> on_closed = [](LinkEnd, const std::string& /*unread*/) {};

 private:
  friend class Network;

  // No message stands for the end of the stream.
  void receive(std::optional<Message> message) {
    in_flight_.push_back(std::move(message));
    deliver_later();
  }

  void deliver_later() {
    scheduler_.after(scheduler_.delay(timing_.latency), [this] { deliver(); });
  }

  void deliver() {
    if (is_silent_ || !is_open_ || in_flight_.empty()) return;
    std::optional<Message> message = std::move(in_flight_.front());
    in_flight_.pop_front();
    if (!message) {
      end(peer_->has_aborted_ ? LinkEnd::kReset : LinkEnd::kClosed, "closed the connection");
      return;
    }
    executor([this, heard = *std::move(message)] {
      const auto handler = on_message;  // It may replace itself.
      if (!is_dropped_) handler(heard);
    });
  }

  // The kernel forgets the connection with all that was on its way, and answers the peer with a reset if it can.
  void abort() {
    is_open_ = false;
    has_aborted_ = true;
    peer_->in_flight_.clear();
    peer_->receive(std::nullopt);
  }

  void end(LinkEnd how, const std::string& reason) {
    is_open_ = false;
    silence_timer_.cancel();
    executor([this, how, reason] {
      if (!is_dropped_) on_closed(how, reason);
    });
  }

  void fall_silent(Duration limit) {
    if (std::exchange(is_silent_, true) || !is_open_) return;
    silence_timer_.after(limit - scheduler_.delay(timing_.probe_interval), [this] {
      abort();
      end(LinkEnd::kSilent, "stopped answering");
    });
  }

  void hear_again() {
    is_silent_ = false;
    silence_timer_.cancel();
    for (std::size_t i = 0; i < in_flight_.size(); ++i) deliver_later();
  }

  Scheduler& scheduler_;
  const Timing& timing_;
  SimulatedTimer silence_timer_;
  SimulatedSocket* peer_ = nullptr;
  std::deque<std::optional<Message>> in_flight_;
  bool is_server_ = false;
  bool is_open_ = true;      // For the kernel.
  bool is_dropped_ = false;  // By the process.
  bool is_silent_ = false;
  bool has_aborted_ = false;
};

class Network {
 public:
  using Acceptor = std::function<void(SimulatedSocket&)>;

  Network(Scheduler& scheduler, const Timing& timing) : scheduler_(scheduler), timing_(timing) {}

  // Returns the client's end, after giving the server's to `accept`.
  SimulatedSocket& connect(const std::string& from, const std::string& to, int port, const Acceptor& accept) {
    const std::string endpoint = to + ":" + std::to_string(port);
    SimulatedSocket& client = sockets_.emplace_back(scheduler_, timing_, from, endpoint);
    SimulatedSocket& server = sockets_.emplace_back(scheduler_, timing_, to, endpoint);
    client.peer_ = &server;
    server.peer_ = &client;
    server.is_server_ = true;
    accept(server);
    return client;
  }

  bool can_reach(const std::string& a, const std::string& b) const {
    return cuts_.empty() || a == b || !cuts_.contains(std::minmax(a, b));
  }

  // Cuts may overlap, and each needs its own mend().
  void cut(const std::string& a, const std::string& b) {
    cuts_.insert(std::minmax(a, b));
    for (SimulatedSocket& socket : sockets_) {
      if (socket.is_silent_ || can_reach(socket.host, socket.peer_->host)) continue;
      socket.fall_silent(socket.is_server_ ? timing_.coordinator_silence_limit
                                           : timing_.agent_silence_limit + scheduler_.delay(timing_.agent_lag) +
                                                 scheduler_.delay(timing_.one_way_lag));
    }
  }

  void mend(const std::string& a, const std::string& b) {
    cuts_.erase(cuts_.find(std::minmax(a, b)));
    for (SimulatedSocket& socket : sockets_) {
      if (!socket.is_server_ || !socket.is_silent_) continue;
      // Neither side learns of it before the next probe.
      scheduler_.after(scheduler_.delay(timing_.probe_interval), [this, &socket] {
        if (!can_reach(socket.host, socket.peer_->host)) return;
        socket.hear_again();
        socket.peer_->hear_again();
      });
    }
  }

  // As a firewall does when it forgets its connections: both ends of each that this host has dialled get a reset.
  void reset_connections_of(const std::string& host) {
    for (SimulatedSocket& socket : sockets_) {
      if (socket.is_server_ || socket.host != host || socket.peer_->host == host || !socket.is_open_) continue;
      socket.abort();
      socket.end(LinkEnd::kReset, "closed the connection");
    }
  }

  // A ping, or its answer, is lost if the hosts are cut off from each other.
  void send_datagram(const std::string& from, const std::string& to, Scheduler::Action arrive) {
    if (can_reach(from, to)) scheduler_.after(scheduler_.delay(timing_.latency), std::move(arrive));
  }

  std::map<std::pair<std::string, int>, Acceptor> listeners;  // By host and port.

 private:
  Scheduler& scheduler_;
  const Timing& timing_;
  std::deque<SimulatedSocket> sockets_;  // None is removed, so that no queued event can outlive its socket.
  std::multiset<std::pair<std::string, std::string>> cuts_;
};

}  // namespace dlrun
