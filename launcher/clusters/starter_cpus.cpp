// Whether the program that started this process has bound it.
#include <unistd.h>

#include "clusters/detectors.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun::clusters {
namespace {

std::string process_file(int pid, std::string_view name) {
  return read_file("/proc/" + std::to_string(pid) + "/" + std::string(name)).value_or("");
}

std::string status_field(int pid, std::string_view name) {
  const std::string status = process_file(pid, "status");
  for (const auto line : split(status, '\n')) {
    if (line.starts_with(name)) return std::string(trim(line.substr(name.size())));
  }
  return "";
}

std::vector<int> cpus_of(int pid) {
  return parse_ranges(status_field(pid, "Cpus_allowed_list:"), kMaxCpu).value_or(std::vector<int>());
}

bool began_with(int pid, std::string_view variable) {
  return ('\0' + process_file(pid, "environ")).find('\0' + std::string(variable) + '=') != std::string::npos;
}

}  // namespace

std::vector<int> wider_cpus_of_starter(std::string_view variable) {
  int starter = ::getppid();
  while (began_with(starter, variable)) starter = parse_number(status_field(starter, "PPid:")).value_or(0);
  std::vector<int> cpus = cpus_of(starter);
  if (cpus.size() <= cpus_of(::getpid()).size()) cpus.clear();
  return cpus;
}

}  // namespace dlrun::clusters
