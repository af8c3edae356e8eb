// Usage: vm_probe [MIB]
// Prints what the kernel gave this process, as one line of JSON. With MIB it first fills that much memory.
// It shares no code with what it checks.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <exception>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

// The rest of the first line of `path` that starts with `prefix`.
std::string line_after(const std::string& path, const std::string& prefix = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  throw std::runtime_error("no line of " + path + " starts with '" + prefix + "'");
}

// Maps and touches memory, and returns the kernel's account of it: "POLICY ... N0=PAGES N1=PAGES ...".
std::string fill_memory(std::size_t mib) {
  // A fixed address keeps the mapping from merging with a neighbour, and makes its line easy to find.
  void* const address = reinterpret_cast<void*>(0x100000000000);  // NOLINT(*-reinterpret-cast, *-int-to-ptr)
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE | MAP_FIXED_NOREPLACE;
  if (mmap(address, mib << 20U, PROT_READ | PROT_WRITE, flags, -1, 0) != address) {
    throw std::system_error(errno, std::generic_category(), "mmap");
  }
  return line_after("/proc/self/numa_maps", "100000000000 ");
}

// The GPUs' files have no driver, so ENXIO means that the device cgroup let us through.
std::vector<int> allowed_minors() {
  std::vector<int> minors;
  for (int minor = 0;; ++minor) {
    const std::string path = "/dev/nvidia" + std::to_string(minor);
    if (open(path.c_str(), O_RDWR | O_CLOEXEC) >= 0 || errno == ENXIO) {
      minors.push_back(minor);
    } else if (errno == ENOENT) {
      return minors;
    } else if (errno != EPERM) {
      throw std::system_error(errno, std::generic_category(), path);
    }
  }
}

std::vector<std::string> variables() {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  return all;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string cgroup = line_after("/proc/self/cgroup", "0::");
  const std::string cpuset = "/sys/fs/cgroup" + line_after("/proc/self/cpuset");
  const nlohmann::json report = {
      {"affinity", line_after("/proc/self/status", "Cpus_allowed_list:\t")},
      {"cgroup", cgroup},
      {"cpuset", line_after(cpuset + "/cpuset.cpus.effective")},
      {"memory", fill_memory(argc > 1 ? std::stoul(argv[1]) : 1)},
      {"minors", allowed_minors()},
      {"uid", getuid()},
      {"variables", variables()},
  };
  std::cout << report.dump() + "\n" << std::flush;  // One write, so that ranks' lines do not mix.
} catch (const std::exception& error) {
  std::cerr << "vm_probe: " << error.what() << "\n";
  return 1;
}
