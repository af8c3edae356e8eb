#include "dlrun/rank_plan.hpp"

namespace dlrun {
namespace {

void add_interface(Wiring& wiring, const Options& options, const std::string& interface) {
  if (interface.empty()) return;
  // Left alone, Gloo uses the address of the host's own name, which is often 127.0.1.1.
  wiring.tuning["GLOO_SOCKET_IFNAME"] = interface;
  // NCCL chooses well by itself. "=" asks it for this name rather than for all that start with it.
  if (!options.iface.empty()) wiring.tuning["NCCL_SOCKET_IFNAME"] = "=" + interface;
}

}  // namespace

RankPlan plan_rank(const Framework& framework, const Job& job, const Rank& rank, const RankSite& site,
                   const Environment& inherited) {
  const Environment users = without_leftovers(inherited);
  Wiring wiring = framework.environment(job, rank);
  add_interface(wiring, job.options, site.interface);

  RankPlan plan{.set = std::move(wiring.identity), .argv = job.command};
  Environment defaults;
  for (auto& [name, value] : wiring.tuning) {
    if (!users.contains(name)) defaults[name] = plan.set[name] = std::move(value);
  }
  // A nested launch needs a master of its own, also where the user chose this one.
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (const auto value = lookup(plan.set, name)) defaults[name] = *value;
  }
  plan.set[std::string(kDefaultsVariable)] = list_defaults(defaults);

  const Settings inputs = settings_from_variables(inherited);
  for (const auto& [name, setting] : inputs) plan.unset.push_back(setting.origin);
  for (const auto& [name, value] : inherited) {
    if (!users.contains(name) && !plan.set.contains(name)) plan.unset.push_back(name);
  }
  return plan;
}

}  // namespace dlrun
