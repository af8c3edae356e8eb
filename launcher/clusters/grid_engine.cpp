// A job in a parallel environment of Grid Engine.
#include "clusters/detectors.hpp"
#include "clusters/host_by_host.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {

std::optional<Cluster> detect_grid_engine(const ClusterQuery& query) {
  const Environment& environment = query.environment;
  auto job_id = lookup(environment, "JOB_ID");
  if (!job_id || !lookup(environment, "SGE_ROOT") || is_placed_by_hand(query)) return std::nullopt;
  // Outside an array the task is "undefined".
  if (const auto task = parse_number(lookup(environment, "SGE_TASK_ID").value_or(""))) {
    *job_id += fmt::format(".{}", *task);
  }
  const std::string job = "Grid Engine job " + printable(*job_id);
  const auto file = lookup(environment, "PE_HOSTFILE");
  if (!file && lookup(environment, "NHOSTS").value_or("1") == "1") return std::nullopt;  // A serial job.
  if (!file) throw missing_hosts(job, "PE_HOSTFILE");

  const RemoteStarter qrsh{.name = "qrsh", .command = [](const ListedHost& host) {
                             return Words{"qrsh", "-inherit", "-noshell", host.name};
                           }};
  return start_host_by_host(query, {job, *job_id, read_host_file(*file, "PE_HOSTFILE")},
                            first_installed({qrsh}, query));
}

}  // namespace dlrun::clusters
