#include "spank/node/survey.hpp"

#include <nlohmann/json.hpp>

#include "dlrun/base/error.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/options.hpp"
#include "dlrun/slurm/step_variables.hpp"

namespace dlrun::spank {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeBinding, findings, visibility)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Survey, interface, interface_address, binding, notices)

Survey survey_node(const Environment& job_environment, const std::string& host, int cpu_count) {
  const slurm::Step step = slurm::step_from_variables(job_environment);
  const Options options = parse_settings(step.settings, kSrunFlagPrefix);
  const bool several_hosts = step.nodes.size() > 1;
  Survey survey{.binding =
                    survey_binding({.options = options, .environment = job_environment, .host = host}, cpu_count)};

  std::optional<Interface> interface;
  if (!options.iface.empty()) {
    interface = chosen_interface(options, host, several_hosts);
  } else if (several_hosts) {
    const std::string master =
        user_master(options, without_leftovers(job_environment), step.nodes[0].host, several_hosts)
            .address.value_or(step.master_address);
    if (resolve(master).empty()) {
      survey.notices.push_back(fmt::format(
          "the master's name, {}, does not resolve on {}; if the ranks cannot meet, give {}, or an IP address as {}",
          master, host, options.flag("iface"), options.flag("master-addr")));
    }
    // The master's own name may mean loopback to it, so it looks towards another node.
    interface = interface_towards_first(
        {master, step.nodes[1].host, lookup(job_environment, "SLURM_SRUN_COMM_HOST").value_or(master)});
  }
  if (interface) {
    survey.interface = interface->name;
    survey.interface_address = interface->address.text();
  }
  return survey;
}

// Unlike JSON, this binary form of it carries text that is not UTF-8.
std::string encode_survey(const Survey& survey) {
  std::string record;
  nlohmann::json::to_cbor(survey, record);
  return record;
}

Survey decode_survey(std::string_view record) { return nlohmann::json::from_cbor(record).get<Survey>(); }

}  // namespace dlrun::spank
