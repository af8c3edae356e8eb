// Lets dlrun --inspect, run by the same user on this host, reach every node of the job through the coordinator's links.
// Runs in the main process.
//
// An inspector that connects is sent an Evidence that describes the run. If it then sends AskEvidence, each agent's
// answer is passed on to it.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "io/local_listener.hpp"
#include "supervise/protocol/connection.hpp"

namespace dlrun {

class Inspectors {
 public:
  Inspectors(EventLoop& loop, std::function<JobEvidence()> describe_run, std::function<void(AskEvidence)> ask_agents);

  void pass_on(const Evidence& evidence);

 private:
  void admit(FileDescriptor socket);

  EventLoop& loop_;
  std::function<JobEvidence()> describe_run_;
  std::function<void(AskEvidence)> ask_agents_;
  LocalListener listener_;
  std::map<int, std::shared_ptr<Connection>> connections_;  // By question.
  int last_question_ = 0;
};

}  // namespace dlrun
