#include "supervise/preload/wrapped_python.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "io/descriptor_passing.hpp"
#include "io/process_tree.hpp"
#include "supervise/preload/shared_start.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kEnvironmentManagers = "conda mamba pip pip3 venv virtualenv poetry pdm pipenv hatch pipx";

// They would watch the Python that only waits.
constexpr std::string_view kTools =
    "py-spy nsys nsys-launcher ncu compute-sanitizer rocprof rocprofv2 perf valgrind heaptrack strace ltrace gdb";

bool is_all_of_command(const WrappedPython& python, const std::vector<std::string>& command) {
  return ends_with_words(command, python.argv) || ends_with_words(command, std::span(python.argv).subspan(1));
}

bool is_in_container(pid_t pid) {
  return link_target(fmt::format("/proc/{}/ns/mnt", pid)) != link_target("/proc/self/ns/mnt");
}

std::optional<std::string> find_tool_above(pid_t pid) {
  for (auto stat = read_process_stat(pid); stat && stat->parent > 1 && stat->parent != ::getpid();
       stat = read_process_stat(stat->parent)) {
    std::string name = read_process(stat->parent).executable;
    if (is_among_words(name, kTools)) return name;
  }
  return std::nullopt;
}

std::optional<std::string> find_further_descriptor(pid_t pid) {
  for (const std::string& name : directory_entries(fmt::format("/proc/{}/fd", pid))) {
    const int fd = parse_number(name).value_or(0);
    const std::string flags = field(file_text(fmt::format("/proc/{}/fdinfo/{}", pid, fd)), "flags:");
    const bool is_pythons_own = (std::strtol(flags.c_str(), nullptr, 8) & O_CLOEXEC) != 0;
    const std::string file = read_open_file(pid, fd);
    if (fd > STDERR_FILENO && !is_pythons_own && !file.empty() && file != read_open_file(::getpid(), fd)) return name;
  }
  return std::nullopt;
}

// Ours only prefer nodes. The first line of the file is "ADDRESS POLICY ...".
bool has_wrappers_memory_policy(pid_t pid) {
  const auto policy_of = [](pid_t process) {
    const std::string maps = read_file(fmt::format("/proc/{}/numa_maps", process)).value_or("");
    const auto words = split_words(std::string_view(maps).substr(0, 200));
    return std::string(words.size() > 1 ? words[1] : "default");
  };
  const std::string policy = policy_of(pid);
  return policy != "default" && !policy.starts_with("prefer") && policy != policy_of(::getpid());
}

}  // namespace

std::optional<WrappedPython> read_wrapped_python(int socket, pid_t pid) {
  ReceivedDescriptors received = receive_descriptors(socket, 4);
  if (received.descriptors.size() != 4) return std::nullopt;
  const std::string details =
      read_to_end(received.descriptors.back().get(), 64 << 10, Clock::now() + Duration(1000)).value_or("");
  received.descriptors.pop_back();
  const auto fields = split(details, '\0');
  const std::string line = read_file(fmt::format("/proc/{}/cmdline", pid), 64 << 20).value_or("");
  const auto words = split(line, '\0');
  const auto count = fields.size() == 5 ? parse_number(fields[4], 0, static_cast<int>(words.size()) - 2) : std::nullopt;
  if (!count) return std::nullopt;
  WrappedPython python{.rank = parse_number(fields[0]).value_or(-1),
                       .pid = pid,
                       .shares_process_ids = parse_number(fields[1]) == pid,
                       .directory = std::string(fields[3]),
                       .script_arguments = static_cast<std::size_t>(*count),
                       .argv = {words.begin(), words.end() - 1},
                       .streams = std::move(received.descriptors)};
  python.argv[0] = fields[2];
  const std::string variables = read_file(fmt::format("/proc/{}/environ", pid), 64 << 20).value_or("");
  for (const auto entry : split(variables, '\0')) {
    const std::size_t equals = entry.find('=');
    if (equals > 0 && equals < entry.size())
      python.environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  if (python.environment.erase(kPreloadCallVariable) == 0) return std::nullopt;
  return python;
}

bool is_ranks_program(const WrappedPython& python, const std::vector<std::string>& command) {
  const auto start = std::span(python.argv).first(python.argv.size() - python.script_arguments);
  if (is_among_words(base_name(start.back()), kEnvironmentManagers)) return false;
  const bool is_text = start.size() > 2 && start.end()[-2].starts_with('-') && start.end()[-2].ends_with('c');
  const bool has_script = start.size() > 1 && !start.back().starts_with('-') && !is_text;
  return has_script || is_all_of_command(python, command);
}

std::optional<std::string> find_obstacle(const WrappedPython& python, const std::vector<std::string>& command) {
  if (!python.shares_process_ids) return "Python's container has process ids of its own";
  if (is_in_container(python.pid) && find_container(python, command).empty()) {
    return "Python runs in a container, and the command does not end with `python SCRIPT ...`";
  }
  if (const auto tool = find_tool_above(python.pid)) return "Python runs under " + *tool;
  if (const auto fd = find_further_descriptor(python.pid)) return "a wrapper has given Python the descriptor " + *fd;
  if (has_wrappers_memory_policy(python.pid)) return "a wrapper has given Python a memory policy";
  return std::nullopt;
}

std::vector<std::string> find_container(const WrappedPython& python, const std::vector<std::string>& command) {
  if (!is_in_container(python.pid) || !ends_with_words(command, python.argv)) return {};
  return {command.begin(), command.end() - std::ssize(python.argv)};
}

}  // namespace dlrun
