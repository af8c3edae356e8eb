// TVM Disco's SocketSession. The user's script is the controller, on node 0; the other nodes run TVM's own module.
// That module connects once and never retries, and the controller takes every connection for the next node.
#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/frameworks.hpp"
#include "dlrun/program/python_command.hpp"

namespace dlrun::frameworks {
namespace {

constexpr const char* kRemoteModule = "tvm.exec.disco_remote_socket_session";

// With whatever stands before it, such as `env` or a container's command, which the other nodes need as much.
std::vector<std::string> interpreter(const std::vector<std::string>& command) {
  const auto found = find_python(command);
  if (!found) {
    throw usage_error(
        "tvm starts the other nodes with the script's own Python, but {} names none; give the program as "
        "'python SCRIPT'",
        quote(join(command, " ")));
  }
  return found->python;
}

// Empty if there is none. SocketSession leaves this unchecked.
std::string fault_in_groups(const Job& job, int workers_per_node) {
  const int workers = job.world_size * workers_per_node;
  const int groups = job.options.groups.value_or(1);
  if (workers % groups == 0) return "";
  return fmt::format("{} ({} on each of {}) cannot form {} equal groups; give a {} that divides {}, or another {}",
                     counted(workers, "worker"), workers_per_node, counted(job.world_size, "node"), groups,
                     job.options.flag("groups"), workers, job.options.flag("trainers"));
}

// TVM binds the resolver's first answer alone, and a host's own name often leads to loopback.
std::string controller_address(const Job& job) {
  const auto master = IpAddress::parse(job.master.address);
  const std::string& address = master && !master->is_loopback() ? job.master.address : job.nodes.at(0).address;
  if (IpAddress::parse(address).value_or(IpAddress()).is_v6) {
    throw usage_error("tvm speaks only IPv4, but node 0 is at {}; choose an IPv4 network with {}", address,
                      job.options.flag("iface"));
  }
  return address;
}

// Node 0 starts first, node 1 once it listens, and each further node once the one before has connected.
int start_one_by_one(std::optional<int> connections) { return connections ? *connections + 2 : 1; }

std::string describe_unstarted(const Job& job, int nodes) {
  return fmt::format("rank 0 ended without waiting for the others on port {}, so {} ran nothing", job.master.port,
                     counted(nodes, "node"));
}

Job tvm_layout(Request request) {
  Job job = generic_layout(std::move(request));
  for (const Node& node : job.nodes) {
    if (node.rank_count == 1) continue;
    throw usage_error(
        "tvm takes one rank on each node, which starts the node's workers, but {} has {}; give {}={} "
        "instead of a count of ranks",
        node.host, node.rank_count, job.options.flag("trainers"), node.rank_count);
  }
  if (job.options.trainers) {
    const std::string fault = fault_in_groups(job, *job.options.trainers);
    if (!fault.empty()) throw usage_error("{}", fault);
  }
  if (job.world_size > 1 && !job.command.empty()) interpreter(job.command);
  job.start_rule = {start_one_by_one, describe_unstarted};
  job.end_rule = ends_with_rank_0();
  return job;
}

FrameworkVariables tvm_environment(const Job& job, const Rank& rank) {
  const int workers = job.options.trainers.value_or(std::max(static_cast<int>(rank.gpus.size()), 1));
  const std::string host = controller_address(job);
  const std::string port = std::to_string(job.master.port);
  FrameworkVariables variables = generic_environment(job, rank);
  if (rank.node > 0) {
    variables.role = "remote";
    variables.argv = interpreter(job.command);
    // The controller's count is the one used. TVM refuses a node that offers fewer.
    variables.argv.insert(variables.argv.end(), {"-u", "-m", kRemoteModule, host, port, std::to_string(workers)});
    return variables;
  }
  variables.refusal = fault_in_groups(job, workers);
  variables.role = "controller";
  variables.identity.insert({
      {"DL_DISCO_HOST", host},
      {"DL_DISCO_PORT", port},
      {"DL_DISCO_NUM_NODES", std::to_string(job.world_size)},
      {"DL_DISCO_NUM_WORKERS_PER_NODE", std::to_string(workers)},
      {"DL_DISCO_NUM_GROUPS", std::to_string(job.options.groups.value_or(1))},
  });
  return variables;
}

FrameworkNeeds tvm_needs(const Options& /*options*/) {
  return {
      .ranks_per_node = 1, .takes_several_gpus = true, .lists_peers = true, .numeric_master = true, .supervised = true};
}

}  // namespace

constinit const Framework kTvm{"tvm", tvm_layout, tvm_environment, tvm_needs, "trainers groups"};

}  // namespace dlrun::frameworks
