// dlrun's flags beyond the table of options: torchrun's, and those that make no sense under srun.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "supervise/launch/launch.hpp"

namespace dlrun {

struct Flag {
  enum class Source { kOurs, kTorchrun };  // torchrun's can also be given as PET_NAME.

  const char* name;
  char letter;             // Or 0.
  const char* value_name;  // Null for a switch, whose value is "1" or "0".
  Source source;
  const char* help;
  const char* valid_values;
  bool (*store)(Launch& launch, std::string_view value);  // False if not valid. Null if the flag has no meaning here.
};

std::span<const Flag> flag_table();

// A flag of another launcher's that means one of our options.
struct Alias {
  const char* name;
  const char* value_name;
  const char* option;
  const char* help;
  std::string (*translate)(std::string_view value);
};

std::span<const Alias> alias_table();

std::string help_text();

}  // namespace dlrun
