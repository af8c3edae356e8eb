// Connects the Coordinator state machine to sockets, a timer, the console and the run's record. Runs in the main
// process.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/output/console.hpp"
#include "supervise/output/job_record.hpp"
#include "supervise/protocol/job_event.hpp"
#include "supervise/protocol/listener.hpp"

namespace dlrun {

class CoordinatorSockets final : private CoordinatorEffects {
 public:
  CoordinatorSockets(EventLoop& loop, Console& console, CoordinatorConfig config, const std::string& log_directory,
                     std::function<void(const Verdict&)> finished);

  void listen(FileDescriptor socket, std::string secret);

  // `observer` hears of each event before any agent does.
  void observe(std::function<void(const JobEvent&)> observer) { observer_ = std::move(observer); }

  // An agent that needs no proof, since we have forked it.
  void adopt(FileDescriptor socket);

  // Every call of the coordinator goes through here, so that the timer always follows its deadline.
  void tell(const std::function<void(Coordinator&)>& event);

 private:
  void admit(std::shared_ptr<Connection> connection);
  void hear(AgentId agent, Message message);

  Clock::time_point now() const override { return Clock::now(); }
  void send(AgentId agent, const Message& message) override;
  void disconnect(AgentId agent) override { connections_.erase(agent); }
  void stop_listening() override;
  void say(const std::string& text) override { console_.say(text); }
  std::string name_or_address(const std::string& name, const std::string& address) override;
  std::string numeric_address(const std::string& host) override;
  void record(const JobEvent& event) override;
  void finish(const Verdict& verdict) override { finished_(verdict); }

  EventLoop& loop_;
  Console& console_;
  std::function<void(const Verdict&)> finished_;
  std::function<void(const JobEvent&)> observer_;
  std::unique_ptr<JobRecord> record_;
  NoticeFilter record_failures_;
  Timer timer_;
  std::optional<Clock::time_point> timer_due_;
  std::unique_ptr<Listener> listener_;
  std::map<AgentId, std::shared_ptr<Connection>> connections_;
  AgentId next_agent_ = 0;
  Coordinator coordinator_;
};

}  // namespace dlrun
