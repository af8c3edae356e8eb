#include "io/process_tree.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// Leaves out those of our probe, which every Python has.
int count_threads(const std::string& directory, int all) {
  if (all == 1) return all;
  const auto is_ours = [&](const std::string& thread) {
    return file_text(directory + "task/" + thread + "/comm") == "dlrun-probe";
  };
  return all - static_cast<int>(std::ranges::count_if(directory_entries(directory + "task"), is_ours));
}

}  // namespace

bool ends_with_words(const std::vector<std::string>& command, std::span<const std::string> words) {
  return !words.empty() && words.size() < command.size() &&
         std::ranges::equal(words, std::span(command).last(words.size()), {}, base_name, base_name);
}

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
                      .threads = count_threads(directory, parse_number(field(status, "Threads:")).value_or(0)),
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

ProcessTree::ProcessTree(std::map<pid_t, pid_t> forked_for) : forked_for_(std::move(forked_for)) {
  for (const auto& [pid, stat] : read_all_processes()) children_.emplace(stat.parent, acting_for(pid));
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
