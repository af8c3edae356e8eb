#include <algorithm>
#include <cstdlib>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {
namespace {

// Under srun a port follows from the job's id, so unrelated jobs clash once in as many times as there are ports.
constexpr int kFewPorts = 100;

std::vector<int> ports_in(std::string_view ranges) {
  auto ports = parse_ranges(ranges, kMaxPort).value_or(std::vector<int>());
  std::ranges::sort(ports);
  return ports;
}

}  // namespace

// Reads the kernel's tables, since trying each port would take it from a run that is starting.
PortUse read_port_use(const std::string& root) {
  PortUse use;
  const std::string range = file_text(root + "/proc/sys/net/ipv4/ip_local_port_range");
  const auto ends = split_words(range);
  if (ends.size() == 2) use.ephemeral = ports_in(fmt::format("{}-{}", ends[0], ends[1]));
  const auto reserved = ports_in(file_text(root + "/proc/sys/net/ipv4/ip_local_reserved_ports"));
  std::erase_if(use.ephemeral, [&](int port) { return holds(reserved, port); });

  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string text = read_file(root + table, 64 << 20).value_or("");
    for (const auto line : split(text, '\n')) {
      const auto words = split_words(line);  // SLOT ADDRESS:PORT PEER STATE, in hexadecimal.
      if (words.size() < 4 || words[3] != "0A") continue;
      const std::string port(words[1].substr(words[1].find(':') + 1));
      add_to(use.listening, {static_cast<int>(std::strtol(port.c_str(), nullptr, 16))});
    }
  }
  return use;
}

Findings check_ports(PortRange range, const PortUse& use, const Record& config) {
  const std::string name = fmt::format("{}-{}", range.first, range.last);
  const auto ports = ports_in(name);
  const auto taken = common(ports, use.listening);
  if (taken.size() == ports.size()) {
    return {fault(fmt::format("every port of the range {} is in use", name), "set another port-range")};
  }
  Findings findings;
  if (range.size() < kFewPorts) {
    findings.push_back(warning(fmt::format("the range {} has only {}, so jobs that share a node will clash", name,
                                           counted(ports.size(), "port")),
                               "widen port-range to a thousand ports or more"));
  } else if (taken.size() * 10 > ports.size()) {
    findings.push_back(
        warning(fmt::format("{} ports of the range {} are in use, and a step that draws one fails", taken.size(), name),
                "set another port-range"));
  }
  if (!common(ports, use.ephemeral).empty()) {
    findings.push_back(
        warning(fmt::format("the range {} overlaps the ports that the kernel gives to outgoing connections", name),
                "move port-range, or add it to the sysctl net.ipv4.ip_local_reserved_ports"));
  }
  std::string mpi = config["MpiParams"];
  std::ranges::replace(mpi, ',', ' ');
  for (const auto& [setting, value] :
       {std::pair{"SrunPortRange", config["SrunPortRange"]}, {"MpiParams ports", Record::from_words(mpi)["ports"]}}) {
    if (common(ports, ports_in(value)).empty()) continue;
    findings.push_back(
        warning(fmt::format("the range {} overlaps Slurm's {}={}", name, setting, value), "move one of the two"));
  }
  if (findings.empty()) findings.push_back(ok(fmt::format("the range {} has free ports, and overlaps no other", name)));
  return findings;
}

}  // namespace dlrun::doctor
