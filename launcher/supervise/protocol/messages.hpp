// The messages between the coordinator, in the main process of one host, and the agent process of each node.
//
//   agent                         coordinator
//   Greeting, Proof         <->   Greeting, Proof     over TCP only: each proves that it knows the secret
//   Hello                   <->   Welcome             on each connection: see message_log.hpp
//   SilenceRule             <->   SilenceRule         if a silent node could be replaced: see silence.hpp
//                           <-    Prepare             once all have come; again for each attempt
//   Ready                    ->
//   Checked                 <->   Check               if the user asked for checks
//                           <-    Start
//   Activity                <->   AskActivity         if the job may have hung
//   Evidence                <->   AskEvidence         at a hang, at a failure with no clear cause, and for --inspect
//   Relay                   <->   Relay               a signal for the ranks; to the coordinator, word of one
//   RankExit ..., Idle      ->
//                           <-    Stop                at the first failure
//                           <-    Finish              once all are idle; at once to an agent that is refused
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct Greeting {
  std::string nonce;
  std::string release;  // See release.hpp.
};

struct Proof {
  std::string mac;  // Empty from a peer with no secret.
};

struct Hello {
  std::string job_id;
  std::string framework;
  int min_agents = 1;
  int max_agents = 1;
  int index = -1;         // The node rank that the agent was given, if any. With `one_rank`, its rank.
  bool one_rank = false;  // Someone else has started an agent for each rank, rather than for each node.
  int rank_count = 1;
  std::string host;
  std::string address;       // Where the user wants this node to be reached, if anywhere.
  int witness_port = 0;      // Where it answers other agents' pings, if anywhere.
  std::string token;         // Random, and the same on each of the agent's connections.
  bool is_resuming = false;  // It has had a Welcome before.
  bool may_move = false;     // As in AgentPlace, and so is the next.
  std::optional<int> order;
  std::string role;
  std::string switches;    // Above its node, from the top, with a dot after each. Empty where Slurm does not know.
  std::string slurm_step;  // Whose task it is, if any.
  Environment slurm_job;   // What names the job, for a coordinator that was started before there was one.
};

struct Welcome {
  int port = 0;  // Where to connect again if the link breaks. 0 for the same port.
  std::int64_t node_timeout_ms = 0;
  int given_up_attempt = -1;  // The agent was replaced in this attempt, and must run no rank of it.
};

// Carries only Message::received, when there has been no other message to carry it.
struct Ack {};

// What the agent must do if its link breaks. The agent sends it back, to say that it holds from now on.
struct SilenceRule {
  int serial = 0;
  bool may_be_replaced = false;  // Then its ranks may run only while all its witnesses answer.
  std::vector<Endpoint> witnesses;
  int agent = 0;  // Its name in pings.
};

// To a witness.
struct AskWitness {
  int question = 0;
  int agent = 0;
};

struct Testimony {
  int question = 0;
  int agent = 0;
  bool was_heard = false;  // The agent has pinged so lately that its ranks may still be running.
};

// The agent has killed its ranks, because its link was broken for longer than the SilenceRule allows.
struct Abandoned {};

struct Prepare {
  int node_rank_count = 0;  // On the agent's node, which may have other agents.
  int ports_to_find = 0;
  int port_to_check = 0;
};

struct Ready {
  std::vector<int> ports;  // The master's first, if it was to be found.
};

// The master's agent listens there until the start.
struct Check {
  std::string master_address;
  int master_port = 0;
};

struct Checked {
  std::string problem;                 // Empty if the node is fit.
  bool master_is_unreachable = false;  // That is the problem, so the fault may be the master's.
};

struct Start {
  std::string run_id;
  std::string run_name;     // Unlike the id, never the same for two runs.
  std::string hosts;        // Folded, as are the counts.
  std::string rank_counts;  // By node.
  std::string master_address;
  int master_port = 0;
  std::string neighbour;  // An address of another host. Empty if the job has just one.
  int node = 0;
  int first_rank = 0;
  int first_local_rank = 0;
  int rank_count = 0;
  int earlier_starts = 0;  // Fewer than the attempt's number, if an attempt was given up before its start.
  bool in_blocks = true;
  std::string addresses;       // Folded, by node. Like the ports, only for a framework whose ranks list one another.
  std::vector<int> ports;      // By rank.
  int other_roles_before = 0;  // The ranks before this agent's that have another role.
  int other_roles = 0;         // All such ranks.
  std::string token;           // For a framework that needs a secret of its own.
};

// For a job with a start rule: the master listens, and has so many connections.
struct Joined {
  int connections = 0;
};

struct AskActivity {};

// Also sent unasked, while the last output of an attempt is still being written.
struct Activity {
  bool any = false;   // A sign of progress, in this attempt.
  int silent_ms = 0;  // Since the last.
  int ran_ms = -1;  // Since the ranks' start, if there was one. Both leave out the time in which the node was stopped.
};

struct AskEvidence {
  int question = 0;  // One of Evidence's or, if negative, an inspector's own number.
  int sample_ms = 0;
};

struct Evidence {
  static constexpr int kOfHang = 0;
  static constexpr int kOfFailure = 1;
  static constexpr int kOfEarlyExit = 2;
  static constexpr int kOfLoneRanks = 3;  // Sent unasked.

  int question = 0;
  JobEvidence node;
};

// No process of the attempt is left on the node, and its output has been written.
struct Idle {
  std::string lost_output;  // What could not be written, if anything.
};

// The agent cannot start its ranks, or go on with them.
struct Fault {
  int exit_code = 0;
  std::string text;
};

// From the coordinator, an order. From an agent, word that a user or a scheduler has signalled it.
struct Stop {
  int signal = 0;          // 0 if Slurm has given the ranks their signal already.
  bool requested = false;  // From outside, rather than because of a failure.
  bool is_slurms = false;  // Slurm will kill the ranks in its own time, so only a grace that the user gave applies.
};

// A signal for the ranks that does not end the job.
struct Relay {
  int signal = 0;
};

struct Notice {
  std::string text;
};

// Ranks' output, where the coordinator's console is the job's. Each is answered by one OutputWritten.
struct Output {
  int fd = 0;
  int rank = 0;
  std::string bytes;
};

struct OutputWritten {};

// A rank with no input of its own, as over ssh, waits for a line of the coordinator's. Each is answered by one Input.
struct AskInput {
  int rank = 0;
};

struct Input {
  int rank = 0;
  std::string line;  // Empty at the end of the input.
};

struct Finish {
  int exit_code = 0;
  std::vector<std::string> report;
  bool refused = false;  // The job goes on without this agent.
};

// From a newer release. It is counted as received, and otherwise ignored.
struct UnknownMessage {};

// frames.cpp gives each its name on the wire.
using Body =
    std::variant<Greeting, Proof, Hello, Prepare, Ready, Start, RankExit, Idle, Fault, Stop, Relay, Notice, Output,
                 OutputWritten, Finish, Check, Checked, Joined, AskActivity, Activity, AskEvidence, Evidence, Welcome,
                 Ack, SilenceRule, AskWitness, Testimony, Abandoned, AskInput, Input, UnknownMessage>;

struct Message {
  int attempt = 0;
  Body body;
  std::int64_t received = 0;  // How many of the peer's messages the sender had.
};

// For std::visit.
template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <typename... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

}  // namespace dlrun
