#include "dlrun/job/ports.hpp"

#include <cerrno>
#include <cstring>
#include <numbers>
#include <numeric>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// Steps count upwards from their job's offset. A stride near the golden section keeps the offsets of any run of
// consecutive jobs as far apart as they can be, and one coprime to the size visits every port.
std::uint64_t job_stride(int size) {
  auto stride = static_cast<int>(size / std::numbers::phi);
  while (std::gcd(stride, size) != 1) ++stride;
  return static_cast<std::uint64_t>(stride);
}

}  // namespace

std::optional<PortRange> parse_port_range(std::string_view text) {
  const auto ends = split(text, '-');
  if (ends.size() != 2) return std::nullopt;
  const auto first = parse_number(ends[0], 1024, kMaxPort);
  const auto last = parse_number(ends[1], first.value_or(0), kMaxPort);
  if (!first || !last) return std::nullopt;
  return PortRange{*first, *last};
}

std::vector<int> step_ports(PortRange range, std::uint32_t job_id, std::uint32_t step_id, int count) {
  if (count > range.size()) {
    throw usage_error("this step needs {}, but the range {}-{} has {}; widen it with --dl-port-range",
                      counted(count, "port"), range.first, range.last, range.size());
  }
  const auto size = static_cast<std::uint64_t>(range.size());
  const std::uint64_t offset = job_id * job_stride(range.size()) + step_id;
  std::vector<int> ports;
  ports.reserve(count);
  // The others are spread out, since the ports next to the first belong to the next steps.
  for (int i = 0; i < count; ++i) ports.push_back(range.at(static_cast<int>((offset + i * (size / count)) % size)));
  return ports;
}

FileDescriptor claim_port(int port, std::string_view host, std::string_view flag) {
  FileDescriptor listener = listen_on(port);
  if (!listener) {
    const std::string reason =
        errno == EADDRINUSE ? "is already in use" : fmt::format("cannot be opened ({})", std::strerror(errno));
    throw failure("port {} on {} {}; choose another with {}", port, host, reason, flag);
  }
  return listener;
}

}  // namespace dlrun
