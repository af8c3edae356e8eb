// The everyday flags of paddle.distributed.launch, as spellings of our own. They are never abbreviated, so that they
// make none of torchrun's abbreviations ambiguous. --nnodes, --log_dir and --max_restart need no help.
#pragma once

#include <span>
#include <string_view>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

struct PaddleFlag {
  const char* name;
  const char* value_name;
  const char* help;
};

std::span<const PaddleFlag> paddle_flag_table();

bool is_paddle_flag(std::string_view name);

// Replaces Paddle's flags by what they mean. --devices narrows the GPUs that `environment` shows.
// Throws if there are any, and the framework is not Paddle's.
void translate_paddle_flags(Settings& settings, Environment& environment);

}  // namespace dlrun
