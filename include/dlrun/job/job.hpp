// A job as values: what was asked for (Request), and what a framework makes of it (Job).
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"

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
};

struct Job : Request {
  int world_size = 0;

  // These two take a supervisor.
  bool ends_with_rank_0 = false;  // The others serve it, and would run for ever.
  bool joins_in_order = false;    // A node starts once the master listens, and all nodes before it have connected.
};

// Ranks on a node need not be consecutive, so none of the numbers follows from the others.
struct Rank {
  int global = 0;
  int local = 0;
  int node = 0;
  std::string error_file;  // Where the rank may leave a record of its failure.
  std::vector<int> gpus;   // Its own, by position among those that it sees. plan_rank fills this in.
};

}  // namespace dlrun
