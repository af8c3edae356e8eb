#include "clusters/slurm/claim_register.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/probe/local_socket.hpp"
#include "io/port_finder.hpp"

namespace dlrun::slurm {

// A claim's name is PREFIX PID/NODES/GPUS/, with nodes by their place in the job.
ClaimRegister::ClaimRegister(const Environment& environment)
    : prefix_(fmt::format("dlrun-gpus/{}/{}/", ::geteuid(), require(environment, "SLURM_JOB_ID"))),
      hosts_(expand_hosts(require(environment, "SLURM_JOB_NODELIST"))) {}

FileDescriptor ClaimRegister::take_turn() const {
  for (const auto deadline = Clock::now() + std::chrono::seconds(20); Clock::now() < deadline; ::usleep(1000)) {
    if (FileDescriptor turn = claim_name(prefix_)) return turn;
  }
  return {};
}

std::map<std::string, Gpus> ClaimRegister::read() const {
  std::map<std::string, Gpus> taken;
  for (const auto& [name, inode] : list_local_sockets(prefix_)) {
    const auto parts = split(std::string_view(name).substr(prefix_.size()), '/');
    if (parts.size() < 3) continue;
    const Gpus gpus = parse_ranges(parts[2], kMostGpus).value_or(Gpus());
    for (const int node : parse_ranges(parts[1], static_cast<int>(hosts_.size())).value_or(Gpus())) {
      if (node < std::ssize(hosts_)) std::ranges::copy(gpus, std::back_inserter(taken[hosts_[node]]));
    }
  }
  for (auto& [host, gpus] : taken) std::ranges::sort(gpus);
  return taken;
}

// Neighbours with the same GPUs share a socket, so a large run needs just one.
std::vector<FileDescriptor> ClaimRegister::make(const std::map<std::string, Gpus>& chosen) const {
  std::vector<FileDescriptor> sockets;
  const auto gpus_at = [&](std::size_t node) {
    return chosen.contains(hosts_[node]) ? chosen.at(hosts_[node]) : Gpus();
  };
  for (std::size_t first = 0, last = 0; first < hosts_.size(); first = ++last) {
    while (last + 1 < hosts_.size() && gpus_at(last + 1) == gpus_at(first)) ++last;
    if (gpus_at(first).empty()) continue;
    const std::string name =
        fmt::format("{}{}/{}-{}/{}/", prefix_, ::getpid(), first, last, format_ranges(gpus_at(first)));
    ::listen(sockets.emplace_back(claim_name(name)).get(), 0);
  }
  return sockets;
}

void ClaimRegister::sort_as_in_job(std::vector<Host>& hosts) const {
  std::map<std::string_view, std::size_t> places;
  for (const std::string& host : hosts_) places.emplace(host, places.size());
  std::ranges::sort(hosts, {}, [&](const Host& host) { return places[host.name]; });
}

}  // namespace dlrun::slurm
