// Another site's SPANK plugin. With --neighbour=VALUE each task gets NEIGHBOUR=VALUE, the RANK that this plugin saw,
// and LOCAL_RANK from SLURM_LOCALID, which is what pyxis does for a PyTorch image.
//
// It is also careless on purpose: it opens VALUE while it is still root, which the test of privileges must notice.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string>

extern "C" {
#include <slurm/spank.h>
}

namespace {

std::string given;

int remember(int /*index*/, const char* value, int /*remote*/) {
  given = value;
  return 0;
}

void copy_variable(spank_t spank, const char* from, const char* to) {
  std::array<char, 64> value{};
  if (spank_getenv(spank, from, value.data(), value.size()) == ESPANK_SUCCESS) spank_setenv(spank, to, value.data(), 1);
}

}  // namespace

extern "C" {

extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(neighbour, 1)

int slurm_spank_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  static std::string name = "neighbour";
  spank_option option{.name = name.data(), .arginfo = name.data(), .usage = name.data(), .has_arg = 1, .cb = remember};
  spank_option_register(spank, &option);
  return 0;
}

int slurm_spank_user_init(spank_t /*spank*/, int /*argc*/, char** /*argv*/) {
  if (const int file = given.empty() ? -1 : ::open(given.c_str(), O_RDONLY); file >= 0) ::close(file);
  return 0;
}

int slurm_spank_task_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  if (given.empty()) return 0;
  spank_setenv(spank, "NEIGHBOUR", given.c_str(), 1);
  copy_variable(spank, "RANK", "NEIGHBOUR_SAW_RANK");
  copy_variable(spank, "SLURM_LOCALID", "LOCAL_RANK");
  return 0;
}

}  // extern "C"
