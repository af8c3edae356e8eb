// A job of OpenPBS, PBS Professional or Torque.
#include "clusters/detectors.hpp"
#include "clusters/host_by_host.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {

std::optional<Cluster> detect_pbs(const ClusterQuery& query) {
  const auto job_id = lookup(query.environment, "PBS_JOBID");
  if (!job_id || is_placed_by_hand(query)) return std::nullopt;
  const std::string job = "PBS job " + printable(*job_id);
  // pbsdsh starts a copy in each of the job's slots. The first starts the whole job, as it would from the job's script.
  const auto is_later = [&](const char* name) {
    return parse_number(lookup(query.environment, name).value_or("")) > 0;
  };
  if (is_later("PBS_NODENUM") || is_later("PBS_VNODENUM")) {
    if (query.environment.contains(kDefaultsVariable)) return std::nullopt;  // A rank's own run.
    throw Error(0, fmt::format("this copy on {} leaves {} to the one in its first slot; run dlrun once, without "
                               "pbsdsh, or give --standalone for a run in each slot",
                               local_host_name(), job));
  }
  const auto file = lookup(query.environment, "PBS_NODEFILE");
  if (!file) throw missing_hosts(job, "PBS_NODEFILE");

  // Both execute their arguments with no shell, and pass on no input. Torque has only pbsdsh, whose -n counts the
  // lines of the node file.
  const RemoteStarter tmrsh{.name = "pbs_tmrsh", .channel = Channel::kFile, .command = [](const ListedHost& host) {
                              return Words{"pbs_tmrsh", host.name};
                            }};
  const RemoteStarter dsh{.name = "pbsdsh", .channel = Channel::kFile, .command = [](const ListedHost& host) {
                            return Words{"pbsdsh", "-n", std::to_string(host.first_entry), "--"};
                          }};
  return start_host_by_host(query, {job, *job_id, read_host_file(*file, "PBS_NODEFILE")},
                            first_installed({tmrsh, dsh}, query));
}

}  // namespace dlrun::clusters
