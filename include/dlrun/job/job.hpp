// A job as values: what was asked for (Request), and what a framework makes of it (Job).
#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {

struct Node {
  std::string host;
  int rank_count = 0;

  // Only for a framework whose ranks list one another.
  std::string address;     // Numeric.
  std::vector<int> ports;  // By local rank.
};

struct Master {
  std::string address;
  int port = 0;
};

struct Request {
  Options options;
  std::vector<Node> nodes;  // Ordered by their lowest rank, so rank 0 is on the first.
  Master master;
  std::string run_id;
  std::vector<std::string> command;
  bool in_blocks = true;  // Each node's ranks are consecutive.
  bool under_slurm = false;
  int attempt = 0;
  std::string role = "default";
  std::vector<int> stop_signals{SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  int other_roles_before = 0;      // Where nodes differ in role: the ranks of other roles before this node's.
  int other_roles = 0;             // All such ranks.
  std::string python = "python3";  // For a helper of ours, where the command names none.
  std::string token;               // A secret that all ranks share, if the framework needs one.
};

struct Job;
struct Rank;

// For a framework whose nodes cannot all start at once. Rank 0's agent counts the connections to the master's port.
struct StartRule {
  // How many nodes may have started, in order. `connections` is empty until the master listens.
  int (*nodes_to_start)(std::optional<int> connections);
  // What to tell the user if the job has succeeded although so many nodes were never started.
  std::string (*describe_unstarted)(const Job& job, int nodes);
};

// For a framework in which some ranks only serve the others, and would run for ever.
struct EndRule {
  // The job has succeeded once each rank for which this holds has exited with 0.
  bool (*must_finish)(const Job& job, const Rank& rank);
  int stop_signal = SIGTERM;  // Ends the other ranks then.
  // Those may lose their connections to a rank that is finishing, and fail before we hear that it has.
  bool excuses_lost_connections = false;
};

struct Job : Request {
  int world_size = 0;

  // Only a supervised run can follow these. Without them, all nodes start at once and every rank must finish.
  std::optional<StartRule> start_rule;
  std::optional<EndRule> end_rule;
};

// Ranks on a node need not be consecutive, so none of the numbers follows from the others.
struct Rank {
  int global = 0;
  int local = 0;
  int node = 0;
  std::string error_file;  // Where the rank may leave a record of its failure.
  std::vector<int> gpus;   // Its own, by position among those that it sees. plan_rank fills this in.
  ProbeFiles probe;        // And this.
};

}  // namespace dlrun
