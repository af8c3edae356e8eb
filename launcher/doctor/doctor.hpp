// dlrun --doctor: gathers the values for each check, here and on the compute nodes.
#pragma once

#include <string>
#include <vector>

#include "dlrun/job/options.hpp"

namespace dlrun::doctor {

struct DoctorRequest {
  Environment environment;
  Settings settings;  // The user's.
  std::string site_file;
  std::vector<std::string> site_words;
  std::vector<std::string> hosts;
  bool standalone = false;
  Duration wait = std::chrono::seconds(30);
  bool json = false;
};

struct Report {
  std::string text;
  int exit_code = 0;  // 1 if it has a fault.
};

Report examine(const DoctorRequest& doctor_request);

}  // namespace dlrun::doctor
