// A pod of an Indexed Job. It knows its index but not the number of pods, and never asks the Kubernetes API.
// Kubeflow's PET_* variables are flags like any other, and need nothing from here.
#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/master.hpp"

namespace dlrun::clusters {
namespace {

constexpr std::string_view kIndexVariable = "JOB_COMPLETION_INDEX";

std::string find_first_pod(const ClusterQuery& query, int index) {
  const std::string own = local_host_name();
  const auto derived = name_first_pod(own, index, read_file("/etc/hosts").value_or(""));
  const auto fixed = user_master(query.options, without_leftovers(query.environment), derived.value_or(own), true);
  if (fixed.notice && derived && index == 0) say(*fixed.notice);
  if (fixed.address) return *fixed.address;
  if (derived) return *derived;
  throw usage_error(
      "cannot derive pod 0's name from this pod's, {}; give the pods a subdomain and a headless Service of that name, "
      "or give --master-addr",
      quote(own));
}

}  // namespace

// The kubelet writes "ADDRESS JOB-INDEX.SUBDOMAIN.NAMESPACE.svc.DOMAIN JOB-INDEX" into the hosts file.
std::optional<std::string> name_first_pod(std::string_view host, int index, std::string_view hosts_file) {
  const std::string_view pod = host.substr(0, host.find('.'));
  const std::string suffix = fmt::format("-{}", index);
  if (!pod.ends_with(suffix)) return std::nullopt;
  for (const auto line : split(hosts_file, '\n')) {
    for (const auto name : split_words(line.substr(0, line.find('#')))) {
      if (!name.starts_with(std::string(pod) + ".") || !is_host_name(name)) continue;
      return fmt::format("{}-0{}", pod.substr(0, pod.size() - suffix.size()), name.substr(pod.size()));
    }
  }
  return std::nullopt;
}

bool is_indexed_pod(const Environment& environment) {
  return lookup(environment, kIndexVariable) && !environment.contains(kDefaultsVariable);
}

std::optional<Cluster> detect_kubernetes(const ClusterQuery& query) {
  if (!is_indexed_pod(query.environment)) return std::nullopt;
  const int index = require_number(query.environment, kIndexVariable);
  if (!query.nnodes) {
    throw usage_error(
        "this is pod {} of an Indexed Job, which does not say how many pods it has; give --nnodes with its "
        "completions, "
        "or --standalone if each pod trains alone",
        index);
  }
  if (query.nnodes->max == 1) return this_machine(query);
  if (!query.node_rank && index >= query.nnodes->max) {
    throw usage_error("{}={} is outside a job of {}; give --nnodes the Job's completions", kIndexVariable, index,
                      counted(query.nnodes->max, "node"));
  }
  ClusterQuery placed = query;
  placed.node_rank = query.node_rank.value_or(index);
  if (query.rdzv_endpoint.empty()) {
    placed.rdzv_backend.clear();
    placed.options.master_addr = find_first_pod(query, index);
  }
  auto cluster = detect_given_endpoint(placed);
  if (cluster) cluster->description = "the pods of an Indexed Job, " + cluster->description;
  return cluster;
}

}  // namespace dlrun::clusters
