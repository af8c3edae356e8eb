// Where dlrun finds itself: which hosts there are, which of them this is, and how to start a peer. Each kind of place
// is one file in launcher/clusters/ and one line in its table.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "clusters/etcd.hpp"
#include "dlrun/base/environment.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

inline constexpr int kMaxNodes = 1 << 16;
inline constexpr int kMaxRanksPerNode = 4096;

// Both are 0 where only the started agents will know.
struct NodeRange {
  int min = 1;
  int max = 1;
};

// What the user said about nodes.
struct ClusterQuery {
  Options options;
  Environment environment;
  std::optional<NodeRange> nnodes;
  std::optional<int> node_rank;
  std::string nproc_per_node;  // Empty, a number, "gpu", "cpu" or "auto".
  bool standalone = false;
  bool is_dry_run = false;
  std::string rdzv_backend;
  std::string rdzv_endpoint;
  std::string rdzv_id;
  std::optional<bool> is_host;  // From --rdzv-conf.
  EtcdSettings etcd;
  std::string hosts;
  std::string hostfile;
};

// A node's ranks are the first of these that is not 0: --nproc-per-node, `ranks`, its GPUs, `cpu_slots`, 1.
struct Host {
  std::string name;  // Empty for this machine under its own name.
  std::string user;
  int ranks = 0;
  int cpu_slots = 0;
  bool ranks_are_tasks = false;  // The user asked Slurm for so many tasks, so no framework's own count replaces it.
};

// This process, among the job's agents.
struct AgentPlace {
  Host host;
  std::optional<int> index;  // Its node rank or, with `one_rank`, its rank. Else the coordinator assigns one.
  bool may_move = false;     // If another agent has that index, the coordinator assigns one.
  std::optional<int> order;  // Where all agents have one, ranks follow it: Slurm's order of tasks follows the network.
  bool one_rank = false;     // There is an agent for each rank, rather than for each node.
  bool leave_cpus = false;   // Whoever started it has bound it.
  std::vector<int> cpus;     // Granted to the node's ranks, if that is more than this process's own mask.
  bool copy_stdin = false;   // Each rank gets all of the standard input, as srun's tasks do.

  // What the user's --cpu-bind gives the node's ranks, which take these in turn.
  std::vector<std::vector<int>> rank_cpus;

  // What an mpirun set to say who this process is. A rank keeps them only if it takes this process's place in the job.
  Environment starter_variables;

  // Why the node cannot start ranks. It joins all the same and says so, or the others would wait for it.
  std::optional<Error> refusal;
};

// This process is the only one.
struct Alone {
  AgentPlace place;
};

// Someone else has started one dlrun on each node, or for each rank, and they meet.
struct Rendezvous {
  enum class Role { kCoordinator, kAgentOnly, kFirstToListen };

  AgentPlace place;
  Role role = Role::kAgentOnly;
  bool shared_console = false;  // One screen shows the messages of all, so the coordinator alone speaks and fails.
  bool on_one_host = false;     // So the coordinator listens on loopback only.
  bool master_port_is_taken = false;  // MASTER_PORT is where the starter listens, not the user's choice.

  bool fills_slurm_step = false;  // The agents are the tasks of one step, so no other will come.
  bool lacks_srun = false;        // We are a Slurm job's own command, and something else must start the other agents.

  // Either everyone knows where to meet...
  std::optional<Endpoint> endpoint;
  bool ranks_take_port = false;  // The endpoint's port passes to the ranks once all have met.

  // ...or the coordinator calls this with a line of letters and digits, and the others call it with none to get it.
  // The line holds a secret. Called once, before any fork.
  std::function<std::string(const std::optional<std::string>& line, Duration timeout)> broadcast;

  // If set, it is called once when the job has ended, to disconnect from whatever carried the broadcast.
  std::function<void()> leave;
};

// How a starter gets the AgentBootstrap, which holds the secret, to its agents.
enum class Channel {
  kStdin,     // It stays open, and the agent ends its ranks when it closes.
  kVariable,  // In kBootstrapVariable. The starter gets our standard input.
  kFile,      // A private file in the working directory, which all hosts share.
};
inline constexpr const char* kBootstrapVariable = "SLURM_DLRUN_BRIEFING";  // The prefix passes srun's --export=NONE.

// A command that starts agents, as data.
struct Starter {
  std::vector<std::string> argv;
  std::optional<int> node;  // The one host it serves. Else it serves all, and agents ask place_of_started_task().
  Environment set;
  std::vector<std::string> unset;
};

// The command that a starter must run, given its Starter::node.
using AgentCommand = std::function<std::vector<std::string>(std::optional<int> node)>;

// The user typed dlrun once, and it starts the agents.
struct FanOut {
  Channel channel = Channel::kStdin;
  std::optional<int> own_node;     // The host that is this machine, whose agent is forked and needs no starter.
  Environment environment;         // For the agents, where the starter does not carry it.
  bool relay_output = true;        // Else the starter's own handling of output applies.
  bool may_queue = false;          // The starter may wait for resources, so no time limit runs until an agent has come.
  bool carries_directory = false;  // The starter sets the working directory itself.
  std::function<std::vector<Starter>(const AgentCommand& agent_command)> starters;
  std::function<std::optional<PortRange>()> open_ports;  // Those of this host that a firewall is sure to let through.
};

struct Cluster {
  std::string description;  // For --explain, such as "Slurm job 7, through srun".
  std::string job_id;       // Agents with different ones never join.
  NodeRange nodes;          // Counts agents.
  std::vector<Host> hosts;  // In order, where they are known.
  std::variant<Alone, Rendezvous, FanOut> start;
  std::vector<std::string> notices;
  Environment own_variables;                                // For ranks on this host, in place of the user's.
  std::shared_ptr<std::vector<FileDescriptor>> gpu_claims;  // While they are open, other runs of the job go elsewhere.
};

// Contacts no host. Throws rather than run on one node what was meant for several.
Cluster find_cluster(const ClusterQuery& query);

struct StartedTask {
  AgentPlace place;
  int agent_count = 0;
};

// For a task of a starter that serves all hosts. Nothing if another task is its node's agent.
std::optional<StartedTask> place_of_started_task(const ClusterQuery& query);

}  // namespace dlrun
