// Reads what Gloo, NCCL, the stores and gRPC say when it is another rank that has failed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

// A time-out outranks a lost peer, since it is what made the peers go.
Sign find_sign(std::string_view text);

// Remembers a sign in a rank's output, since thousands of lines of stacks may follow it.
class SignLatch {
 public:
  void feed(std::string_view bytes, Clock::time_point now);

  // A rank that has run on for minutes has got over it.
  Sign sign(Clock::time_point now) const;

 private:
  std::string unfinished_line_;
  Sign sign_ = Sign::kNone;
  Clock::time_point seen_at_;
};

// Whether the text has anything but the log lines of PyTorch's C++ libraries, which go on while a job hangs.
bool has_programs_output(std::string_view text);

// Without blank lines and the stacks of C++, and with only the last state of a progress bar.
std::vector<std::string_view> last_lines(std::string_view text, std::size_t count);

// The last Python traceback, if the text ends with it. Empty after one that the script printed and went on from.
std::string_view final_traceback(std::string_view text);

}  // namespace dlrun
