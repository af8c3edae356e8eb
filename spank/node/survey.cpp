#include "spank/node/survey.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/options.hpp"
#include "dlrun/slurm/step_variables.hpp"

namespace dlrun {

DLRUN_RECORD(spank::NodeBinding, findings, visibility, gpus_are_unmanaged)
DLRUN_RECORD(spank::Survey, interface, interface_address, binding, notices, users_master)

}  // namespace dlrun

namespace dlrun::spank {

Survey survey_node(const Environment& job_environment, const std::string& host, int cpu_count) {
  const slurm::Step step = slurm::step_from_variables(job_environment);
  const Options options = parse_settings(step.settings, kSrunFlagPrefix);
  Survey survey{.binding = survey_binding({.options = options, .environment = job_environment, .host = host}, cpu_count,
                                          step.gpus_are_unmanaged)};
  survey.users_master = without_leftovers(job_environment);
  std::erase_if(survey.users_master, [](const auto& entry) { return !entry.first.starts_with("MASTER_"); });

  for (const auto& flag : slurm::unknown_step_settings(job_environment)) {
    survey.notices.push_back(describe_unknown_setting(flag, host));
  }
  std::vector<std::string> peers;
  if (step.nodes.size() > 1) {
    const std::string master =
        choose_master(options, without_leftovers(job_environment), slurm::master_facts(step)).master.address;
    if (options.iface.empty() && resolve(master).empty()) {
      survey.notices.push_back(fmt::format(
          "the master's name, {}, does not resolve on {}; if the ranks cannot meet, give {}, or an IP address as {}",
          master, host, options.flag("iface"), options.flag("master-addr")));
    }
    // The master's own name may mean loopback to it, so it looks towards another node.
    peers = {master, step.nodes[1].host, lookup(job_environment, "SLURM_SRUN_COMM_HOST").value_or(master)};
  }
  if (const auto interface = choose_interface(options, host, peers)) {
    survey.interface = interface->name;
    survey.interface_address = interface->address.text();
  }
  return survey;
}

std::string encode_survey(const Survey& survey) { return to_json(survey).pack(); }

Survey decode_survey(std::string_view record) { return from_json<Survey>(Json::unpack(record)); }

}  // namespace dlrun::spank
