// Under Open MPI's mpirun, or the mpiexec of MPICH or of Cray's PALS. With one process on each host we are that host's
// agent. If any host has more, each process is one rank.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "clusters/broadcast.hpp"
#include "clusters/detectors.hpp"
#include "clusters/host_file.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

// srun's own PMI and PMIx set neither of these.
constexpr std::string_view kOpenMpiMark = "OMPI_COMM_WORLD_SIZE";
constexpr std::string_view kHydraMark = "MPI_LOCALNRANKS";
constexpr std::string_view kPalsMark = "PALS_RANKID";

struct MpiJob {
  std::string starter;
  int rank = 0;
  int size = 0;
  int hosts = 0;
  std::vector<int> starter_cpus;  // If they are more than ours.
  bool is_bound_by_default = false;
  Rendezvous rendezvous;  // With only its broadcast and leave.
};

bool is_under_open_mpi(const Environment& environment) { return environment.contains(kOpenMpiMark); }

bool is_under_hydra(const Environment& environment) {
  return environment.contains(kHydraMark) && (environment.contains("PMI_FD") || environment.contains("PMI_PORT"));
}

bool asks_open_mpi_to_bind(const Environment& environment) {
  constexpr std::array kSettings{
      "hwloc_base_binding_policy", "hwloc_base_cpu_set",       "hwloc_base_cpu_list",  "hwloc_base_bind_to_core",
      "hwloc_base_bind_to_socket", "rmaps_base_cpus_per_rank", "rmaps_rank_file_path", "orte_rankfile"};
  const auto is_set = [&](const char* name) {
    return lookup(environment, std::string("OMPI_MCA_") + name).has_value();
  };
  const std::string mapping = lower_case(lookup(environment, "OMPI_MCA_rmaps_base_mapping_policy").value_or(""));
  return std::any_of(kSettings.begin(), kSettings.end(), is_set) || mapping.find("pe=") != std::string::npos;
}

int count_open_mpi_hosts(const Environment& environment) {
  if (require_number(environment, "OMPI_COMM_WORLD_LOCAL_SIZE") == require_number(environment, kOpenMpiMark)) return 1;
  if (const auto count = parse_number(lookup(environment, "OMPI_MCA_orte_num_nodes").value_or(""), 1)) return *count;
  if (const auto count = count_hosts_through_pmix()) return *count;
  throw failure(
      "this mpirun tells its hosts only through PMIx, which dlrun cannot use on {}; install libpmix.so.2, or "
      "start dlrun with --hosts",
      local_host_name());
}

// The same on all hosts, and different for each mpirun.
std::string contact_file_path(const Environment& environment, int hosts) {
  const std::string job = lookup(environment, "PMIX_NAMESPACE").value_or("") +
                          lookup(environment, "OMPI_MCA_orte_precondition_transports").value_or("");
  const auto session = hosts == 1 ? lookup(environment, "PMIX_SERVER_TMPDIR") : std::nullopt;
  return (session ? std::filesystem::path(*session) : std::filesystem::current_path()) /
         fmt::format(".dlrun-{:x}", std::hash<std::string>()(job));
}

MpiJob ask_open_mpi(const Environment& environment, bool explains) {
  MpiJob job{.starter = "Open MPI's mpirun",
             .rank = require_number(environment, "OMPI_COMM_WORLD_RANK"),
             .size = require_number(environment, kOpenMpiMark),
             .hosts = count_open_mpi_hosts(environment),
             .starter_cpus = wider_cpus_of_starter(kOpenMpiMark),
             .is_bound_by_default = !asks_open_mpi_to_bind(environment)};
  const std::string path = contact_file_path(environment, job.hosts);
  // Once a process has exchanged data through PMIx, MPI_Init fails under its name. A rank may want to call that.
  const bool wants_pmix = job.hosts > 1 && job.size == job.hosts;
  job.rendezvous.broadcast = [=](const std::optional<std::string>& line, Duration timeout) {
    if (const auto passed = wants_pmix ? broadcast_through_pmix(line, timeout) : std::nullopt) {
      if (line && explains) say("meeting through PMIx");
      return *passed;
    }
    if (line && (explains || wants_pmix)) {
      say(fmt::format("{}meeting through the file {}", wants_pmix ? "PMIx cannot be used, so " : "", printable(path)));
    }
    return broadcast_through_file(path, line, timeout);
  };
  if (job.rank == 0) job.rendezvous.leave = [path] { ::unlink(path.c_str()); };
  return job;
}

MpiJob ask_hydra(const Environment& environment, bool explains) {
  const auto pmi = std::make_shared<Pmi>(environment);
  const auto broadcast = [pmi, explains](const std::optional<std::string>& line, Duration timeout) {
    if (line && explains) say("meeting through PMI");
    return pmi->broadcast(line, timeout);
  };
  return {.starter = "MPICH's mpiexec",
          .rank = pmi->rank(),
          .size = pmi->size(),
          .hosts = pmi->count_hosts(),
          .starter_cpus = wider_cpus_of_starter(kHydraMark),
          .rendezvous = {.broadcast = broadcast, .leave = [pmi] { pmi->finalize(); }}};
}

// PALS tells a process its own host's count, and the total only where it offers Cray's PMI.
MpiJob ask_pals(const Environment& environment, bool explains) {
  const auto number = [&](const char* name) { return parse_number(lookup(environment, name).value_or(""), 1); };
  const auto size = number("PMI_SIZE");
  const auto local_size = number("PALS_LOCAL_SIZE") ? number("PALS_LOCAL_SIZE") : number("PMI_LOCAL_SIZE");
  const auto file = lookup(environment, "PBS_NODEFILE");
  const int listed =
      file && ::access(file->c_str(), R_OK) == 0 ? static_cast<int>(read_host_file(*file, "PBS_NODEFILE").size()) : 0;
  if (!size || (!local_size && listed == 0)) {
    if (require_number(environment, kPalsMark) != 0) throw Error(0, "");
    throw usage_error(
        "PALS's mpiexec does not say how many processes it has started; export PMI_SIZE with that number, or run dlrun "
        "once, without mpiexec");
  }
  int filled = (*size + local_size.value_or(1) - 1) / local_size.value_or(1);
  // The last host may have fewer processes than the others, and knows its own number.
  const int rank = require_number(environment, kPalsMark);
  if (const auto host = number("PALS_NODEID"); host && *host < rank && local_size == *size - rank) filled = *host + 1;
  MpiJob job{.starter = "PALS's mpiexec",
             .rank = rank,
             .size = *size,
             .hosts = listed > 0 ? std::min(listed, filled) : filled,
             .starter_cpus = wider_cpus_of_starter(kPalsMark)};
  // mpiexec gives each process one CPU unless it is told otherwise, which is too few for a host's ranks.
  job.is_bound_by_default = job.size == job.hosts;
  const std::string name =
      lookup(environment, "PALS_APID").value_or("") + lookup(environment, "PBS_JOBID").value_or("");
  const std::string path = std::filesystem::current_path() / fmt::format(".dlrun-{:x}", std::hash<std::string>()(name));
  job.rendezvous.broadcast = [=](const std::optional<std::string>& line, Duration timeout) {
    if (line && explains) say("meeting through the file " + printable(path));
    return broadcast_through_file(path, line, timeout);
  };
  if (job.rank == 0) job.rendezvous.leave = [path] { ::unlink(path.c_str()); };
  return job;
}

// All processes have the same numbers and flags, so all find the same.
std::optional<Error> objection(const ClusterQuery& query, const MpiJob& job) {
  if (job.size > job.hosts && asks_for_several_ranks(query)) {
    return usage_error(
        "{} has started {} processes on {}, and --nproc-per-node={} would start ranks in each; leave it out, or start "
        "one "
        "process on each host (Open MPI: -N 1; MPICH and PALS: -ppn 1)",
        job.starter, job.size, counted(job.hosts, "host"), query.nproc_per_node);
  }
  if (query.nnodes && (job.hosts < query.nnodes->min || job.hosts > query.nnodes->max)) {
    return usage_error("--nnodes asks for {}, but {} runs on {}; leave it out", counted(query.nnodes->max, "node"),
                       job.starter, counted(job.hosts, "host"));
  }
  return std::nullopt;
}

// With these, MPI_Init and the libraries that look for an mpirun take a process for one of its own.
Environment identity_variables(Environment environment) {
  constexpr std::array kPrefixes{"OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix", "PMI_",
                                 "PMIX_ID",          "PMIX_RANK",    "PMIX_NAMESPACE", "PMIX_SERVER_",  "MPI_LOCAL",
                                 "PALS_RANKID",      "PALS_LOCAL_"};
  std::erase_if(environment, [&](const auto& entry) {
    return std::none_of(kPrefixes.begin(), kPrefixes.end(),
                        [&](auto prefix) { return entry.first.starts_with(prefix); });
  });
  return environment;
}

}  // namespace

bool is_under_mpirun(const Environment& environment) {
  const Environment own = without_leftovers(environment);
  return is_under_open_mpi(own) || is_under_hydra(own) || own.contains(kPalsMark);
}

std::optional<Cluster> detect_mpirun(const ClusterQuery& query) {
  if (!is_under_mpirun(query.environment)) return std::nullopt;
  const Environment environment = without_leftovers(query.environment);
  auto* ask = is_under_hydra(environment) ? ask_hydra : ask_pals;
  if (is_under_open_mpi(environment)) ask = ask_open_mpi;
  const MpiJob job = ask(environment, query.options.explain);
  if (const auto error = objection(query, job)) {
    if (job.rendezvous.leave) job.rendezvous.leave();
    if (job.rank != 0) throw Error(0, "");  // A failure here would have process 0 killed before it has spoken.
    throw Error(*error);
  }
  const bool one_rank = job.size > job.hosts;
  if (query.node_rank && (one_rank || query.node_rank != job.rank)) {
    throw usage_error("--node-rank={} does not fit process {} of {}; leave it out", *query.node_rank, job.rank,
                      job.starter);
  }

  Rendezvous rendezvous = job.rendezvous;
  rendezvous.role = job.rank == 0 ? Rendezvous::Role::kCoordinator : Rendezvous::Role::kAgentOnly;
  rendezvous.shared_console = true;
  rendezvous.on_one_host = job.hosts == 1;
  rendezvous.place = {.index = job.rank,
                      .one_rank = one_rank,
                      .leave_cpus = one_rank && !job.is_bound_by_default && !job.starter_cpus.empty(),
                      .cpus = job.is_bound_by_default ? job.starter_cpus : std::vector<int>(),
                      .starter_variables = identity_variables(environment)};
  meet_at_any_given_endpoint(rendezvous, query);
  return Cluster{.description = fmt::format("{} under {}, each process {}", counted(job.hosts, "host"), job.starter,
                                            one_rank ? "one rank" : "its host's agent"),
                 .job_id = query.rdzv_id,
                 .nodes = {job.size, job.size},
                 .start = rendezvous};
}

}  // namespace dlrun::clusters
