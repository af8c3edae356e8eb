// From dlrun's arguments, its variables and the site's file to a Launch.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "doctor/doctor.hpp"
#include "inspect/inspect.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

// What to print, for --help and --version.
struct Answer {
  std::string text;
};

using Parsed = std::variant<Launch, Answer, doctor::DoctorRequest, inspect::InspectRequest>;

// Flags end at the first word that is not one, so all that follows the program is the program's. Throws a usage error.
Parsed parse_command_line(const std::vector<std::string>& arguments, Environment environment,
                          const std::string& site_file);

// For an agent, from what its coordinator has sent. This host's variables and site file fill in the rest.
Launch launch_from_settings(Settings settings, std::vector<std::string> program, Environment environment,
                            const std::string& site_file);

}  // namespace dlrun
