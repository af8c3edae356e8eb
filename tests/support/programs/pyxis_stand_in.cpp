// Stands in for NVIDIA's pyxis, with enroot and its hook for PyTorch, as far as a task can tell. An image is a
// directory. test_pyxis.py runs the same tests on the real ones, where they are installed.
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

extern "C" {
#include <slurm/spank.h>
}

namespace {

namespace fs = std::filesystem;

enum Option { kImage, kMounts, kKept, kOptionCount };
std::array<std::string, kOptionCount> given;

int remember(int option, const char* value, int /*remote*/) {
  std::string& all = given.at(option);  // Lists add up.
  all = option == kImage || all.empty() ? value : all + "," + value;
  return 0;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string variable(spank_t spank, const std::string& name) {
  std::array<char, 4096> value{};
  spank_getenv(spank, name.c_str(), value.data(), value.size());
  return value.data();
}

void set_variables(spank_t spank) {
  std::map<std::string, std::string> inside;
  std::ifstream file(given[kImage] + "/etc/environment");
  for (std::string name, value; std::getline(file, name, '=') && std::getline(file, value);) inside[name] = value;
  const auto kept = split(given[kKept], ',');
  for (const auto& name : kept) {
    if (const auto value = variable(spank, name); !value.empty()) inside[name] = value;
  }
  if (inside.contains("PYTORCH_VERSION")) {
    inside.emplace("MASTER_ADDR", "n1");
    inside.emplace("MASTER_PORT", std::to_string(61000 + std::stoi(variable(spank, "SLURM_JOB_ID")) % 4536));
    inside.emplace("WORLD_SIZE", variable(spank, "SLURM_NTASKS"));
    inside["RANK"] = variable(spank, "SLURM_PROCID");
    inside["LOCAL_RANK"] = variable(spank, "SLURM_LOCALID");
  }
  for (const auto& [name, value] : inside) spank_setenv(spank, name.c_str(), value.c_str(), 1);
}

void check(int result, const std::string& action) {
  if (result != 0) throw std::system_error(errno, std::generic_category(), action);
}

void bind(const fs::path& source, const std::string& target) {
  fs::create_directories(fs::is_directory(source) ? fs::path(target) : fs::path(target).parent_path());
  if (!fs::exists(target)) std::ofstream(target).flush();
  check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), "mount " + source.string());
}

// Each task gets a root of its own in memory, so all that it writes there is lost, as with a container.
void enter_container() {
  const std::string user = std::to_string(::getuid());
  const std::string group = std::to_string(::getgid());
  ::prctl(PR_SET_DUMPABLE, 1);
  check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "unshare");
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
  std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
  const std::string root = "/dev/shm";
  check(::mount("container", root.c_str(), "tmpfs", 0, nullptr), "mount the root");
  fs::copy(given[kImage], root, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  for (const char* path : {"/proc", "/sys", "/dev/null", "/etc/hosts"}) bind(path, root + path);
  const auto mounts = split(given[kMounts], ',');
  for (const auto& entry : std::set(mounts.begin(), mounts.end())) {
    const auto parts = split(entry, ':');
    bind(parts.at(0), root + parts.at(parts.size() > 1 ? 1 : 0));
  }
  check(::chroot(root.c_str()), "chroot");
  check(::chdir("/"), "chdir");
}

}  // namespace

extern "C" {

extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(pyxis, 1)

int slurm_spank_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  static std::array<std::string, kOptionCount> names{"container-image", "container-mounts", "container-env"};
  for (int i = 0; i < kOptionCount; ++i) {
    char* name = names.at(i).data();
    spank_option option{.name = name, .arginfo = name, .usage = name, .has_arg = 1, .val = i, .cb = remember};
    spank_option_register(spank, &option);
  }
  return 0;
}

int slurm_spank_task_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  if (given[kImage].empty()) return 0;
  try {
    set_variables(spank);
    enter_container();
  } catch (const std::exception& error) {
    slurm_error("pyxis: %s", error.what());
    ::_exit(1);
  }
  return 0;
}

}  // extern "C"
