// Chooses the ports of a plain run from its job and step ids, since no process can bind one first and then publish it.
// A supervised run can, and does so in io/port_finder.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

inline constexpr int kMaxPort = 65535;

// The default lies below Linux's ephemeral ports (32768 and up), Kubernetes' (30000) and torchrun's (29400, 29500).
struct PortRange {
  int first = 20000;
  int last = 29399;

  // These two pass over the port of NCCL's RAS service, on which every program that uses NCCL listens.
  int size() const { return last - first + (has_nccls_port() ? 0 : 1); }
  int at(int index) const { return first + index + (has_nccls_port() && first + index >= kNcclPort ? 1 : 0); }

 private:
  static constexpr int kNcclPort = 28028;
  bool has_nccls_port() const { return first <= kNcclPort && kNcclPort <= last && first < last; }
};

// "FIRST-LAST", both unprivileged.
std::optional<PortRange> parse_port_range(std::string_view text);

// `count` distinct ports. The first differs between the steps of a job, and between the same step of neighbouring
// jobs (array tasks), for as many of them as the range has ports. Throws if the range is too small.
std::vector<int> step_ports(PortRange range, std::uint32_t job_id, std::uint32_t step_id, int count);

// Listens on `port`, or throws with the port, the host and the flag that chooses another.
FileDescriptor claim_port(int port, std::string_view host, std::string_view flag);

}  // namespace dlrun
