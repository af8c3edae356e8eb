// The flags as a reader sees them, for --help, the manual and the shell's completion.
#pragma once

#include <string>
#include <vector>

namespace dlrun {

struct HelpEntry {
  std::string name;
  std::string value_name;  // Empty for a switch.
  std::string help;
  char letter = 0;

  // "-r, --redirects=STREAMS"
  std::string synopsis(const std::string& prefix = "--") const;
};

std::vector<HelpEntry> option_entries();
std::vector<HelpEntry> flag_entries();
std::vector<HelpEntry> paddle_entries();

}  // namespace dlrun
