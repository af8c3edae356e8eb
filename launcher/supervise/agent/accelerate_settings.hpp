// Has the ranks' own Accelerate turn the file of the accelerate-config option into variables, once for the job. Runs in
// the agent process. python/probe/dlrun_accelerate.py is the other side.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/job/job.hpp"
#include "io/child_process.hpp"

namespace dlrun {

class AccelerateSettings {
 public:
  // `environment` is a rank's. `ended` is called when there is an answer, good or bad.
  AccelerateSettings(const Job& job, const ProbeFiles& files, Environment environment, Callback ended);

  void note_ended(pid_t child, int wait_status);

  // False while there is no answer. Throws if the file cannot be used.
  bool is_ready() const;
  pid_t process() const { return pid_; }  // 0 once it has ended.

  const Environment& variables() const { return variables_; }
  const std::vector<std::string>& notices() const { return notices_; }

 private:
  std::string subject_;  // Starts each message.
  FileDescriptor output_;
  pid_t pid_ = 0;
  Callback ended_;
  std::optional<Error> error_;
  Environment variables_;
  std::vector<std::string> notices_;
};

}  // namespace dlrun
