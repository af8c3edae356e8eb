#include "supervise/session/nested_launch.hpp"

#include <unistd.h>

#include "dlrun/base/error.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "io/port_finder.hpp"

namespace dlrun {

FileDescriptor claim_nested_launch(const Launch& launch) {
  const Environment& environment = launch.environment();
  const auto value = [&](const char* name) { return lookup(environment, name).value_or(""); };
  const bool is_first_rank = value("DL_LOCAL_INDEX") == "0";
  // A job or step that a rank has started is a world of its own.
  if (!(launch.is_guarded || is_first_rank) || (slurm::is_in_job(environment) && !slurm::is_below_rank(environment))) {
    return {};
  }
  const std::string outer = value(slurm::kRankOfStep) + value("TORCHELASTIC_RUN_ID") + value("MASTER_PORT");
  const auto claim = [&](const char* holder) {
    return claim_name(fmt::format("dlrun-nested-{}-{:x}-{}", ::getuid(), std::hash<std::string>()(outer), holder));
  };
  // The first rank has no guard, and may launch several runs at once. Each side takes its own name before it tries the
  // other's, so of two that start together at least one sees the other.
  FileDescriptor held = claim(launch.is_guarded ? "guarded" : "first");
  const bool has_rival = held ? !claim(launch.is_guarded ? "first" : "guarded") : launch.is_guarded;
  if (!has_rival) return held;
  throw usage_error("{}", std::string_view(kNestedLaunchRefusal).substr(std::string_view("dlrun: ").size()));
}

}  // namespace dlrun
