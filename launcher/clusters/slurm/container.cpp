// dlrun in pyxis's containers, which see only what is mounted.
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <filesystem>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/pyxis.hpp"

namespace dlrun::slurm {
namespace {

namespace fs = std::filesystem;

// The loader has our name, since that is what ps shows.
constexpr const char* kMountedLoader = "/.dlrun/dlrun";
constexpr const char* kMountedProgram = "/.dlrun/program";

struct LoadedFiles {
  std::string loader;
  std::vector<std::string> directories;  // Of the libraries. The C library loads more from its own later.
};

LoadedFiles own_loaded_files() {
  LoadedFiles files;
  const auto note = [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
    auto& [loader, directories] = *static_cast<LoadedFiles*>(data);
    const fs::path path = object->dlpi_name;
    if (object->dlpi_addr == ::getauxval(AT_BASE)) {
      loader = path;
    } else if (path.is_absolute() && std::ranges::count(directories, path.parent_path().string()) == 0) {
      directories.push_back(path.parent_path());
    }
    return 0;
  };
  ::dl_iterate_phdr(note, &files);
  return files;
}

std::string mount_entry(const std::string& source, const std::string& target) {
  if (source.find_first_of(",: \t") != std::string::npos) {
    throw usage_error("pyxis cannot mount {}, whose name has a comma, a colon or a space; use another directory",
                      quote(source));
  }
  return source + ":" + target;
}

// A name with a pattern such as %j is not known before Slurm has answered, so the directory above it is mounted.
std::string make_log_root(const std::string& log_dir) {
  const auto pattern = log_dir.find('%');
  const fs::path root =
      fs::path(pattern == std::string::npos ? log_dir : log_dir.substr(0, log_dir.rfind('/', pattern)))
          .lexically_normal();
  std::error_code error;
  fs::create_directories(root, error);
  if (error)
    throw failure("cannot create {}: {}; give --dl-log-dir a path outside the container", quote(root.string()),
                  error.message());
  return root;
}

}  // namespace

// The agent brings its loader and libraries along, so it runs in an image of any distribution, or of none.
std::vector<std::string> enter_container(const ClusterQuery& query, std::vector<std::string>& srun,
                                         std::vector<std::string> agent) {
  const auto users = query.environment.find(kUsersMounts);
  if (users == query.environment.end()) return agent;
  const LoadedFiles files = own_loaded_files();
  // The nodes get only the last --container-mounts, so ours repeats the user's.
  std::vector<std::string> mounts;
  if (!users->second.empty()) mounts.push_back(users->second);
  mounts.push_back(mount_entry(files.loader, kMountedLoader) + ":ro");
  mounts.push_back(mount_entry(agent.at(0), kMountedProgram) + ":ro");
  std::vector<std::string> library_path;
  for (const std::string& directory : files.directories) {
    library_path.push_back(fmt::format("/.dlrun/lib{}", library_path.size()));
    mounts.push_back(mount_entry(directory, library_path.back()) + ":ro");
  }
  if (!query.options.log_dir.empty()) {
    const std::string root = make_log_root(query.options.log_dir);
    mounts.push_back(mount_entry(root, root));
  }
  const bool is_named = !pyxis_option(query.environment, "name").empty() ||
                        std::ranges::any_of(srun, [](const auto& word) { return word.starts_with("--container-n"); });
  srun.push_back("--container-mounts=" + join(mounts, ","));

  const std::vector<std::string> mounted{kMountedLoader, "--library-path", join(library_path, ":"), kMountedProgram};
  if (is_named) {
    // A named container may be running already. pyxis then mounts nothing, and dlrun must be in it.
    const std::string line =
        fmt::format(R"([ -s {} ] && exec {} "$@"; exec "$0" "$@")", kMountedProgram, join(mounted, " "));
    agent.insert(agent.begin(), {"/bin/sh", "-c", line});
  } else {
    agent.insert(agent.erase(agent.begin()), mounted.begin(), mounted.end());
  }
  return agent;
}

bool is_lost_with_container(const std::string& path, const Environment& environment) {
  if (!is_in_job(environment) || !is_in_rootless_container()) return false;
  std::error_code ignored;
  const std::string real = fs::weakly_canonical(path, ignored).string() + "/";
  const std::string mounts = file_text("/proc/self/mountinfo");
  std::string nearest = "/";
  bool is_lost = true;
  for (const auto line : split(mounts, '\n')) {
    const auto words = split_words(line);  // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    if (words.size() < 8 || words[4].size() < nearest.size() || !real.starts_with(fmt::format("{}/", words[4])))
      continue;
    nearest = words[4];
    is_lost = is_among_words(nearest, "/tmp /run /var/run") && words.end()[-3] == "tmpfs";  // enroot's own.
  }
  return is_lost;
}

}  // namespace dlrun::slurm
