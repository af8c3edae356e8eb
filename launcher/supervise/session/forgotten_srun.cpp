#include "supervise/session/forgotten_srun.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr Duration kPeerTimeout = std::chrono::seconds(5);
constexpr int kPollMilliseconds = 200;

// sleep is there for a script that starts the others after a pause.
bool job_has_starter(const std::string& job_id) {
  constexpr std::string_view kStarters = "srun ssh pdsh clush parallel-ssh mpirun mpiexec mpiexec.hydra dlrun sleep";
  return std::ranges::any_of(directory_entries("/proc"), [&](const std::string& pid) {
    if (parse_number(pid).value_or(::getpid()) == ::getpid()) return false;
    if (!is_among_words(trim(file_text("/proc/" + pid + "/comm")), kStarters)) return false;
    const std::string variables = file_text("/proc/" + pid + "/environ");
    return std::ranges::count(split(variables, '\0'), "SLURM_JOB_ID=" + job_id) > 0;
  });
}

}  // namespace

void refuse_if_srun_is_forgotten(const Launch& launch, const Endpoint& endpoint, const FileDescriptor& listener) {
  // A person at a terminal may start the others from another, and sees whom we wait for.
  if (::isatty(STDIN_FILENO) != 0 || launch.join_timeout != Launch().join_timeout) return;
  const std::string job_id = require(launch.environment(), "SLURM_JOB_ID");
  for (const auto deadline = Clock::now() + kPeerTimeout; Clock::now() < deadline;) {
    if (job_has_starter(job_id)) return;
    pollfd caller{listener ? listener.get() : -1, POLLIN, 0};
    if (::poll(&caller, 1, kPollMilliseconds) > 0) return;
    if (!listener && connect_to(endpoint.host, endpoint.port, deadline)) return;
  }
  throw usage_error(
      "--nnodes asks for {}, but the script of Slurm job {} runs dlrun once, and nothing starts it on the others; put "
      "`srun --ntasks-per-node=1 --ntasks={}` before it. If they do come later, give --rdzv-conf=join_timeout=900",
      counted(launch.query.nnodes->min, "node"), job_id, launch.query.nnodes->min);
}

}  // namespace dlrun
