#include "clusters/slurm/gpu_claims.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "clusters/slurm/claim_register.hpp"
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/gpu_visibility.hpp"

namespace dlrun::slurm {
namespace {

// Tells the agents of our own step GpuClaim::gpus.
constexpr const char* kClaimedGpus = "SLURM_DL_CLAIMED_GPUS";

Gpus first_gpus(int count) {
  Gpus gpus(std::min(count, kMostGpus));
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

int count_wanted(const ClusterQuery& query, const Host& host) {
  const FrameworkNeeds needs = framework_needs(query.options);
  const int ranks = parse_number(query.nproc_per_node).value_or(query.nproc_per_node.empty() ? host.ranks : 0);
  return ranks > 0 && needs.counts_on_rank_per_gpu(ranks) ? ranks : kMostGpus;
}

// Those in a CUDA_VISIBLE_DEVICES of the user's own.
std::optional<Gpus> find_users_gpus(const Environment& environment) {
  const auto list = users_gpu_list(environment);
  if (!list) return std::nullopt;
  Gpus gpus = parse_ranges(list->second, kMostGpus - 1).value_or(Gpus());
  const Gpus jobs = parse_ranges(lookup(environment, "SLURM_JOB_GPUS").value_or(""), kMostGpus).value_or(Gpus());
  // Without a cgroup, the job's GPUs keep the node's numbers.
  if (std::ranges::all_of(gpus, [&](int gpu) { return holds(jobs, gpu); })) {
    for (int& gpu : gpus) gpu = static_cast<int>(std::ranges::find(jobs, gpu) - jobs.begin());
  }
  return gpus;
}

std::map<std::string, int> count_job_gpus(const Environment& environment, const std::vector<Host>& hosts) {
  std::map<std::string, int> counts;
  if (hosts.size() == 1 && hosts[0].name == lookup(environment, "SLURMD_NODENAME")) {
    counts[hosts[0].name] = parse_number(lookup(environment, "SLURM_GPUS_ON_NODE").value_or("")).value_or(0);
  } else {
    for (const AllocatedNode& node : try_to_ask_allocation(environment).nodes) counts[node.host] = node.gpus;
  }
  return counts;
}

// The least used, and of those the first.
Gpus choose_gpus(int wanted, int present, const Gpus& taken) {
  Gpus gpus = first_gpus(present);
  std::ranges::sort(gpus, {}, [&](int gpu) { return std::pair(std::ranges::count(taken, gpu), gpu); });
  gpus.resize(std::min<std::size_t>(wanted, gpus.size()));
  std::ranges::sort(gpus);
  return gpus;
}

struct Offer {
  Host host;
  Gpus gpus;
  std::ptrdiff_t sharers = 0;  // Other runs on the busiest of them.
  std::size_t preference = 0;
  bool has_no_gpu = false;
};

std::string describe(const std::vector<Offer>& offers, const std::map<std::string, Gpus>& taken) {
  const auto shared = std::ranges::find_if(offers, &Offer::sharers);
  if (shared != offers.end()) {
    Gpus gpus = shared->gpus;
    std::ranges::sort(gpus);
    gpus = common(gpus, taken.at(shared->host.name));
    return fmt::format(
        "this run shares {} on {} with another run of the job; for GPUs of its own, wait for that one, or give "
        "each "
        "a part with --nnodes and --nproc-per-node, and no CUDA_VISIBLE_DEVICES",
        std::ssize(gpus) == kMostGpus ? "its GPUs" : "GPU " + format_ranges(gpus), shared->host.name);
  }
  std::vector<std::string> hosts;
  hosts.reserve(offers.size());
  for (const Offer& offer : offers) hosts.push_back(offer.host.name);
  const bool are_alike = std::ranges::all_of(offers, [&](const Offer& offer) { return offer.gpus == offers[0].gpus; });
  return fmt::format(
      "other runs of the job have GPUs, so this one takes {} on {}",
      are_alike && std::ssize(offers[0].gpus) < kMostGpus ? "GPU " + format_ranges(offers[0].gpus) : "free ones",
      fold_hosts(hosts));
}

// The variables with which a process sees only those of its GPUs.
Environment narrow_gpus(const Environment& environment, const std::vector<int>& gpus) {
  Environment variables = visibility_variables(environment);
  if (variables.empty()) variables["CUDA_VISIBLE_DEVICES"] = "";  // HIP reads it too.
  for (auto& [name, list] : variables) {
    const auto all = split(list, ',');
    std::vector<std::string> names;
    names.reserve(gpus.size());
    for (const int gpu : gpus) names.push_back(gpu < std::ssize(all) ? std::string(all[gpu]) : std::to_string(gpu));
    list = join(names, ",");
  }
  return variables;
}

std::string list_claimed_gpus(const GpuClaim& claim) {
  std::vector<std::string> words;
  words.reserve(claim.gpus.size());
  for (const auto& [host, gpus] : claim.gpus) words.push_back(fmt::format("{}={}", host, format_ranges(gpus)));
  return join(words, " ");
}

}  // namespace

GpuClaim claim_gpus(const ClusterQuery& query, const std::vector<Host>& candidates, int count) {
  const ClaimRegister claims(query.environment);
  const FileDescriptor turn = claims.take_turn();
  std::map<std::string, Gpus> taken = claims.read();
  const auto users = find_users_gpus(query.environment);
  const bool is_alone = taken.empty();
  const auto present = is_alone ? std::map<std::string, int>() : count_job_gpus(query.environment, candidates);

  std::vector<Offer> offers;
  for (const Host& host : candidates) {
    if ((is_alone || users) && std::ssize(offers) == count) break;
    const int wanted = count_wanted(query, host);
    Offer& offer = offers.emplace_back(Offer{.host = host, .preference = offers.size()});
    const bool is_counted = present.contains(host.name);
    offer.has_no_gpu = is_counted && present.at(host.name) == 0;
    offer.gpus =
        users.value_or(is_counted ? choose_gpus(wanted, present.at(host.name), taken[host.name]) : first_gpus(wanted));
    offer.gpus.resize(std::min<std::size_t>(wanted, offer.gpus.size()));
    for (const int gpu : offer.gpus) offer.sharers = std::max(offer.sharers, std::ranges::count(taken[host.name], gpu));
  }
  std::ranges::sort(offers, {},
                    [](const Offer& offer) { return std::tuple(offer.has_no_gpu, offer.sharers, offer.preference); });
  offers.resize(count);

  GpuClaim claim{.sockets = std::make_shared<std::vector<FileDescriptor>>()};
  std::map<std::string, Gpus> chosen;
  bool is_as_usual = true;
  for (const Offer& offer : offers) {
    claim.hosts.push_back(offer.host);
    chosen[offer.host.name] = offer.gpus;
    if (!users && offer.gpus != first_gpus(static_cast<int>(offer.gpus.size())))
      claim.gpus[offer.host.name] = offer.gpus;
    is_as_usual &= offer.sharers == 0 && std::cmp_less(offer.preference, count);
  }
  claims.sort_as_in_job(claim.hosts);
  if (!is_as_usual || !claim.gpus.empty()) claim.notices.push_back(describe(offers, taken));
  if (!query.is_dry_run) *claim.sockets = claims.make(chosen);
  return claim;
}

void apply_claimed_gpus(Environment& environment) {
  const std::string start = lookup(environment, "SLURMD_NODENAME").value_or("") + "=";
  const std::string list = lookup(environment, kClaimedGpus).value_or("");
  for (const auto word : split_words(list)) {
    const auto gpus = word.starts_with(start) ? parse_ranges(word.substr(start.size()), kMostGpus) : std::nullopt;
    if (!gpus) continue;
    for (const auto& [name, value] : narrow_gpus(environment, *gpus)) environment[name] = value;
  }
}

void claim_own_node(const ClusterQuery& query, Cluster& cluster) {
  const Environment& environment = query.environment;
  const auto name = lookup(environment, "SLURMD_NODENAME");
  const bool is_here_alone = cluster.nodes.max == 1 && !std::holds_alternative<FanOut>(cluster.start);
  if (!is_here_alone || cluster.gpu_claims || !name || !environment.contains("SLURM_GPUS_ON_NODE")) return;
  // A step's tasks have GPUs from Slurm, and a rank's are its own to use.
  if (!has_allocation(environment) || is_below_rank(environment) || !nodes_of_own_step(environment).empty()) return;
  adopt_claim(claim_gpus(query, {{.name = *name}}, 1), environment, cluster);
}

void adopt_claim(GpuClaim claim, const Environment& environment, Cluster& cluster) {
  if (auto* fan_out = std::get_if<FanOut>(&cluster.start)) {
    if (!claim.gpus.empty()) fan_out->environment[kClaimedGpus] = list_claimed_gpus(claim);
  } else if (!claim.gpus.empty()) {
    cluster.own_variables = narrow_gpus(environment, claim.gpus.begin()->second);
  }
  cluster.notices.insert(cluster.notices.end(), claim.notices.begin(), claim.notices.end());
  cluster.gpu_claims = std::move(claim.sockets);
}

}  // namespace dlrun::slurm
