#include "supervise/agent/node_check.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/placement/nvml.hpp"
#include "dlrun/placement/read_node.hpp"
#include "io/child_process.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectTimeout = 5s;
constexpr Duration kCommandTimeout = 5min;
constexpr std::size_t kKeptOutput = 300;

std::string ask_gpus(const NodeRequest& node, const NodePlacement& placement) {
  const auto names = ask_nvml_for_gpus(node.nvml_library).pci_by_name;  // None without NVML, as on AMD's GPUs.
  for (const Placement& rank : placement.ranks) {
    for (const auto& address : rank.gpu_addresses()) {
      // A device that has fallen off the bus reads as all ones.
      const auto header = read_file(fmt::format("{}/sys/bus/pci/devices/{}/config", node.root, address), 0);
      if (!header || header->starts_with("\xff\xff"))
        return fmt::format("GPU {} does not answer on the PCI bus", address);
      const auto has_address = [&](const auto& entry) { return entry.second == address; };
      if (!names.empty() && std::none_of(names.begin(), names.end(), has_address)) {
        return fmt::format("GPU {} does not answer its driver", address);
      }
    }
  }
  return "";
}

}  // namespace

std::string check_gpus(const NodeRequest& node, const NodePlacement& placement) {
  try {
    return run_unprivileged("asking the GPUs", {.timeout = node.timeout, .max_record_size = 4096},
                            [&] { return ask_gpus(node, placement); });
  } catch (const Error& error) {
    return error.what();
  }
}

NodeCheck::NodeCheck(EventLoop& loop, const NodeRequest& node, const NodePlacement& placement, const Check& order,
                     Done done)
    : done_(std::move(done)), timer_(loop) {
  Checked result{check_gpus(node, placement)};
  errno = EHOSTUNREACH;  // connect_to leaves errno alone if the name does not resolve.
  if (result.problem.empty() && !connect_to(order.master_address, order.master_port, Clock::now() + kConnectTimeout)) {
    const char* const reason = std::strerror(errno);
    result = {fmt::format("it cannot reach the master at {} ({})",
                          format_endpoint(order.master_address, order.master_port), reason),
              /*master_is_unreachable=*/true};
  }
  if (!result.problem.empty() || node.options.check_command.empty()) {
    done_(std::move(result));
    return;
  }

  Pipe output = make_pipe();
  const FileDescriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  command_ = spawn({.argv = {"/bin/sh", "-c", node.options.check_command},
                    .environment = node.environment,
                    .streams = {nothing.get(), output.write_end.get(), output.write_end.get()},
                    .death_signal = SIGKILL});
  output_ = std::make_unique<Watch>(loop, std::move(output.read_end));
  read();
  timer_.after(kCommandTimeout, [this] {
    timed_out_ = true;
    ::kill(-command_, SIGKILL);
  });
}

NodeCheck::~NodeCheck() {
  if (command_ != 0) ::kill(-command_, SIGKILL);
}

void NodeCheck::read() {
  std::array<char, 1 << 16> chunk;
  const ssize_t count = ::read(output_->fd(), chunk.data(), chunk.size());
  said_.append(chunk.data(), std::max<ssize_t>(count, 0));
  said_.erase(0, said_.size() - std::min(said_.size(), kKeptOutput));
  if (count != 0) output_->when_readable([this] { read(); });
}

void NodeCheck::note_ended(pid_t child, int wait_status) {
  if (child != command_) return;
  command_ = 0;
  timer_.cancel();
  read();
  output_.reset();
  const std::string_view said = trim(said_);
  const std::string how =
      timed_out_ ? "ran for over " + format_duration(kCommandTimeout) : describe_wait_status(wait_status);
  done_({wait_status == 0 ? ""
                          : fmt::format("the check command {}{}{}", how, said.empty() ? "" : ": ",
                                        said.substr(said.rfind('\n') + 1))});
}

}  // namespace dlrun
