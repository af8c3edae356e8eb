// Carries out the Agent's decisions on its node: places, checks, starts, watches and clears the ranks of each attempt.
// Runs in the agent process.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "io/file_thread.hpp"
#include "io/port_finder.hpp"
#include "supervise/agent/accelerate_settings.hpp"
#include "supervise/agent/leftovers.hpp"
#include "supervise/agent/node_check.hpp"
#include "supervise/agent/rank_group.hpp"
#include "supervise/watch/activity_watch.hpp"

namespace dlrun {

struct NodeSetting {
  AgentPlace place;
  std::string host;
  bool owns_terminal = false;  // The job's only rank, typed at a terminal.
  bool lacks_input = false;    // The starter gives us none, as ssh does not.
};

class NodeRunner {
 public:
  using Answer = std::function<void(Body)>;

  NodeRunner(EventLoop& loop, WriterThread& writer, const Launch& launch, NodeSetting setting, RankOutput::Sinks sinks);

  // These three throw if the node cannot do it. While load() gives false, ask again after `loaded`.
  Ready prepare(const Prepare& order);
  bool load(const Start& order, const Callback& loaded);
  void start(const Start& order, const Answer& answer);

  void check(const Check& order, const Answer& answer);
  void report_activity(const Answer& answer);
  void report_evidence(const AskEvidence& order, const Answer& answer);

  int running() const { return ranks_.running(); }
  void signal(int signal, bool to_stop) { ranks_.signal(signal, to_stop); }
  bool has_reporting_tool() { return ranks_.has_reporting_tool(); }
  bool kill_all_but_tools() { return ranks_.kill_all_but_tools(); }
  void deliver(const Input& input);
  void reap(const std::function<void(RankExit)>& ended);

  // Kills what the ranks have left, and calls back when their output is written.
  void clear(const Callback& cleared);

  // Set if output was lost here in any attempt, or would be by abandon() now. The console counts its own failures.
  std::optional<std::string> describe_loss() const;

  // For the way out: leaves no process, cgroup or file, and waits for no output, nor long for a file system.
  void abandon();

 private:
  struct ConnectionCount {
    StartRule rule;
    int port = 0;
    int node_count = 0;
    std::optional<int> reported;
  };

  bool load_heartbeat(const Callback& loaded);
  bool load_logs(const Start& order, const Callback& loaded);
  bool load_accelerate_config(const Start& order, const Callback& loaded);
  void complete_exit(RankExit& ended);
  void ask_for_input(int rank);
  bool load_modules(const Start& order, const Callback& loaded);
  void finish_output(const Callback& cleared);
  void remove_error_files();
  std::vector<PlannedRank> plan(const Job& job, const Start& order);
  bool needs_output(const Job& job) const;
  void report_connections(ConnectionCount count, const Answer& answer);

  EventLoop& loop_;
  WriterThread& writer_;
  const Launch& launch_;
  NodeSetting setting_;
  RankOutput::Sinks sinks_;
  NodePlacement placement_;
  std::unique_ptr<RankCgroups> cgroups_;
  std::optional<HeartbeatDirectory> heartbeat_;
  RankProbes probes_{loop_, launch_.options()};
  std::optional<AccelerateSettings> accelerate_;
  std::optional<Preloading> preloading_;
  std::optional<InputRequests> requests_;
  RankLogs logs_{loop_, sinks_.notice};
  TaskStreams task_streams_{loop_, launch_.environment()};
  FileThread cleaner_{loop_};
  std::optional<std::string> earlier_loss_;

  // Of the current attempt.
  Answer answer_;
  bool heartbeat_was_asked_ = false;
  bool logs_were_asked_ = false;
  bool lacks_cache_directory_ = false;
  std::vector<std::string> error_files_;  // The temporary ones.
  std::vector<FoundPort> ports_;
  std::unique_ptr<NodeCheck> check_;
  std::unique_ptr<ActivityWatch> activity_;
  RankGroup ranks_{loop_, sinks_.notice};
  Leftovers leftovers_{loop_, sinks_.notice};
  std::unique_ptr<RankOutput> output_;
  std::unique_ptr<InputCopier> input_;
  int earlier_oom_kills_ = 0;
  Timer joins_timer_{loop_};
};

}  // namespace dlrun
