#include "supervise/agent/accelerate_settings.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "dlrun/base/network.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/program/python_command.hpp"

namespace dlrun {
namespace {

// Starts the line with the answer, since a wrapper or an import may print others.
constexpr std::string_view kAnswerMark = "dlrun-accelerate ";

}  // namespace

AccelerateSettings::AccelerateSettings(const Job& job, const ProbeFiles& files, Environment environment, Callback ended)
    : subject_(fmt::format("{}={}", job.options.flag("accelerate-config"), printable(job.options.accelerate_config))),
      output_(::memfd_create("accelerate", MFD_CLOEXEC)),
      ended_(std::move(ended)) {
  const FileDescriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!output_ || !nothing) throw system_failure("make a file in memory");
  ChildSpec spec{.argv = find_python_or(job.command, job.python).python,
                 .environment = std::move(environment),
                 .streams = {nothing.get(), output_.get(), output_.get()},
                 .death_signal = SIGKILL};
  spec.environment.erase("DL_PROBE");
  for (std::string& word : run_from_archive("dlrun_accelerate", files)) spec.argv.push_back(std::move(word));
  spec.argv.insert(spec.argv.end(), {job.options.accelerate_config, std::to_string(job.world_size)});
  pid_ = spawn(spec);
}

void AccelerateSettings::note_ended(pid_t child, int wait_status) {
  if (child != pid_) return;
  pid_ = 0;
  ::lseek(output_.get(), 0, SEEK_SET);
  const std::string output = read_to_end(output_.get(), 16 << 20).value_or("");
  const std::size_t mark = output.rfind(kAnswerMark);
  try {
    if (mark == std::string::npos) {
      const auto lines = split(trim(output), '\n');
      throw failure("{}: the Python that reads it on {} {}: {}", subject_, local_host_name(),
                    describe_wait_status(wait_status), quote(lines.empty() ? "" : lines.back()));
    }
    const Json answer = Json::parse(split(std::string_view(output).substr(mark + kAnswerMark.size()), '\n').at(0));
    if (answer.contains("error")) throw usage_error("{}: {}", subject_, from_json<std::string>(answer["error"]));
    variables_ = from_json<Environment>(answer["variables"]);
    for (const std::string& text : from_json<std::vector<std::string>>(answer["notices"])) {
      notices_.push_back(fmt::format("{}: {}", subject_, text));
    }
  } catch (const Error& error) {
    error_ = error;
  }
  ended_();
}

bool AccelerateSettings::is_ready() const {
  if (error_) throw Error(*error_);
  return pid_ == 0;
}

}  // namespace dlrun
