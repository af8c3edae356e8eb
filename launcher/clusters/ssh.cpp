// --hosts and --hostfile: typed once, and started on each host over ssh.
#include <wordexp.h>

#include "clusters/detectors.hpp"
#include "clusters/host_by_host.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

Words split_as_a_shell(const std::string& line) {
  wordexp_t found{};
  if (::wordexp(line.c_str(), &found, WRDE_NOCMD) != 0) {
    throw usage_error("{} is not valid for {}; expected a command or flags, such as 'ssh -p 2222'", quote(line),
                      kSshVariable);
  }
  Words words(found.we_wordv, found.we_wordv + found.we_wordc);
  ::wordfree(&found);
  return words;
}

void refuse_other_ways(const ClusterQuery& query, std::string_view flag) {
  const auto refuse = [&](bool is_given, std::string_view other) {
    if (is_given) throw usage_error("{} starts all nodes from here, which rules out {}; leave one out", flag, other);
  };
  refuse(!query.hosts.empty() && !query.hostfile.empty(), "--hostfile");
  refuse(query.standalone, "--standalone");
  refuse(query.node_rank.has_value(), "--node-rank");
  refuse(!query.rdzv_endpoint.empty(), "--rdzv-endpoint");
}

}  // namespace

RemoteStarter ssh_starter(const Environment& environment, Duration node_timeout) {
  Words words = split_as_a_shell(lookup(environment, kSshVariable).value_or(""));
  if (words.empty() || words[0].starts_with('-')) words.insert(words.begin(), "ssh");
  // ssh keeps the first value that it is given for an option, so the user's win. Another command may know none.
  if (base_name(words[0]) == "ssh") {
    // The agent ends with its ssh, so ssh must outlast any silence that the job waits out.
    const auto probes = std::max<Duration::rep>(node_timeout / std::chrono::seconds(15) + 2, 4);
    words.insert(words.end(), {"-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15",
                               fmt::format("-oServerAliveCountMax={}", probes)});
  }
  return {.name = words[0], .through_shell = true, .command = [words](const ListedHost& host) {
            Words command = words;
            command.push_back(host.user.empty() ? host.name : host.user + "@" + host.name);
            return command;
          }};
}

std::optional<Cluster> detect_given_hosts(const ClusterQuery& query) {
  if (query.hosts.empty() && query.hostfile.empty()) return std::nullopt;
  const std::string flag = query.hosts.empty() ? "--hostfile" : "--hosts";
  refuse_other_ways(query, flag);
  auto hosts = query.hosts.empty() ? read_host_file(query.hostfile, flag) : parse_host_list(query.hosts, flag);
  return start_host_by_host(query, {.name = flag, .hosts = std::move(hosts), .slots = &Host::ranks},
                            ssh_starter(query.environment, query.options.node_timeout));
}

}  // namespace dlrun::clusters
