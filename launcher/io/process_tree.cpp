#include "io/process_tree.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

std::string link_target(const std::string& path) {
  std::array<char, 4096> target{};
  return ::readlink(path.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

}  // namespace

std::string read_open_file(pid_t pid, int fd) { return link_target(fmt::format("/proc/{}/fd/{}", pid, fd)); }

ProcessInfo read_process(pid_t pid) {
  const std::string directory = fmt::format("/proc/{}/", pid);
  const std::string status = file_text(directory + "status");
  const auto signals = [&](const char* label) { return std::strtoull(field(status, label).c_str(), nullptr, 16); };
  const std::string executable = link_target(directory + "exe");
  ProcessInfo process{.pid = pid,
                      // An upgrade adds " (deleted)" to the path of a program that runs.
                      .executable = std::string(base_name(executable.substr(0, executable.rfind(" (deleted)")))),
                      .input = read_open_file(pid, STDIN_FILENO),
                      .threads = parse_number(field(status, "Threads:")).value_or(0),
                      .caught = signals("SigCgt:"),
                      .ignored = signals("SigIgn:"),
                      .blocked = signals("SigBlk:"),
                      .is_asleep = field(status, "State:").starts_with('S'),
                      .waits_for_signals = file_text(directory + "wchan").find("sigtimedwait") != std::string::npos};
  const std::string line = read_file(directory + "cmdline", std::size_t{1} << 30).value_or("");
  for (const auto word : split(line, '\0')) process.command.emplace_back(word);
  while (!process.command.empty() && process.command.back().empty()) process.command.pop_back();
  return process;
}

// A line of mountinfo is: ID PARENT DEVICE SUBTREE MOUNT_POINT ... Unlike /proc/PID/root, anyone may read it.
std::string read_root_mount(pid_t pid) {
  const std::string mounts = file_text(fmt::format("/proc/{}/mountinfo", pid));
  std::string root;
  for (const auto line : split(mounts, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() > 4 && words[4] == "/") root = fmt::format("{} {}", words[2], words[3]);
  }
  return root;
}

ProcessTree::ProcessTree() {
  for (const std::string& name : directory_entries("/proc")) {
    const auto pid = parse_number(name);
    if (const auto stat = pid ? read_process_stat(*pid) : std::nullopt) children_.emplace(stat->parent, *pid);
  }
}

std::vector<ProcessInfo> ProcessTree::children(pid_t parent) const {
  std::vector<ProcessInfo> found;
  for (auto [child, end] = children_.equal_range(parent); child != end; ++child) {
    if (ProcessInfo process = read_process(child->second); !process.command.empty())
      found.push_back(std::move(process));
  }
  return found;
}

}  // namespace dlrun
