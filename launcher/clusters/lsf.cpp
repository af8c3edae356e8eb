// A job of IBM Spectrum LSF.
#include "clusters/detectors.hpp"
#include "clusters/host_by_host.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

// "gpu01 8 gpu02 8"
std::vector<ListedHost> parse_hosts_and_slots(const std::string& text) {
  const auto words = split_words(text);
  Words entries;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size() || !parse_number(words[i + 1])) {
      throw usage_error("LSB_MCPU_HOSTS={} has no number of slots after {}; give --hosts or --hostfile", quote(text),
                        quote(words[i]));
    }
    entries.push_back(fmt::format("{}:{}", words[i], words[i + 1]));
  }
  return parse_host_list(join(entries, ","), "LSB_MCPU_HOSTS");
}

std::vector<ListedHost> find_hosts(const Environment& environment, const std::string& job) {
  if (const auto text = lookup(environment, "LSB_MCPU_HOSTS")) return parse_hosts_and_slots(*text);
  if (const auto file = lookup(environment, "LSB_DJOB_HOSTFILE")) return read_host_file(*file, "LSB_DJOB_HOSTFILE");
  throw missing_hosts(job, "LSB_MCPU_HOSTS or LSB_DJOB_HOSTFILE");
}

}  // namespace

std::optional<Cluster> detect_lsf(const ClusterQuery& query) {
  auto job_id = lookup(query.environment, "LSB_JOBID");
  if (!job_id || is_placed_by_hand(query)) return std::nullopt;
  // Outside an array the index is 0.
  if (const auto index = parse_number(lookup(query.environment, "LSB_JOBINDEX").value_or(""), 1)) {
    *job_id += fmt::format(".{}", *index);
  }
  const std::string job = "LSF job " + printable(*job_id);
  const RemoteStarter blaunch{
      .name = "blaunch", .channel = Channel::kFile, .through_shell = true, .command = [](const ListedHost& host) {
        return Words{"blaunch", "-n", host.name};
      }};
  return start_host_by_host(query, {job, *job_id, find_hosts(query.environment, job)},
                            first_installed({blaunch}, query));
}

}  // namespace dlrun::clusters
