// Targets for what a user, a site or a scheduler writes.
#include <algorithm>

#include "cli/command_line.hpp"
#include "clusters/detectors.hpp"
#include "clusters/host_file.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "dlrun/program/shell_script.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "dlrun/slurm/task_count.hpp"
#include "fuzz.hpp"

namespace dlrun::fuzz {
namespace {

void host_list(std::string_view input) {
  refuse_long_lists(input);
  const auto hosts = expand_hosts(input);
  expect(expand_hosts(fold_hosts(hosts)) == hosts, "folding keeps the hosts");
}

void count_list(std::string_view input) {
  refuse_long_lists(input);
  const auto counts = expand_counts(input);
  expect(expand_counts(fold_counts(counts)) == counts, "folding keeps the counts");
}

void expect_fit_for_ssh(const std::vector<clusters::ListedHost>& hosts) {
  expect(!hosts.empty(), "a list has a host");
  for (const auto& host : hosts) {
    for (const std::string& word : {host.name, host.user}) {
      expect(!word.starts_with('-'), "no host or user passes for an option");
      expect(word.find_first_of(" $`'\"\\;&|<>()*?!") == std::string::npos, "no shell has a use for " + quote(word));
      expect_printable(word);
    }
    expect(host.slots >= 0 && host.slots <= kMaxRanksPerNode, "slots are in range");
  }
}

void host_file(std::string_view input) {
  std::string narrow(input);  // As UTF-16 will be read.
  std::erase(narrow, '\0');
  refuse_long_lists(narrow);
  expect_fit_for_ssh(clusters::read_host_file(MemoryFile(input).path, "--hostfile"));
}

void hosts_flag(std::string_view input) {
  refuse_long_lists(input);
  expect_fit_for_ssh(clusters::parse_host_list(as_c_string(input), "--hosts"));
}

void lsf_hosts(std::string_view input) {
  refuse_long_lists(input);
  const Environment variables{{"LSB_JOBID", "1"}, {"LSB_MCPU_HOSTS", std::string(as_c_string(input))}};
  expect(clusters::detect_lsf({.environment = variables}).has_value(), "a job of LSF is never run as a local one");
}

// A word on each line. Variables follow a form feed.
void command_line(std::string_view input) {
  input = as_c_string(input);
  const auto end = std::min(input.find('\f'), input.size());
  const auto lines = split(input.substr(0, end), '\n');
  const std::vector<std::string> words(lines.begin(), lines.end());
  const auto parsed =
      parse_command_line(words, to_variables(input.substr(std::min(end + 1, input.size()))), "/dev/null");
  if (const auto* launch = std::get_if<Launch>(&parsed)) {
    const auto& program = launch->program.words;
    expect(std::equal(program.rbegin(), program.rend(), words.rbegin()), "the program's words are untouched");
  }
}

void site_file(std::string_view input) { parse_command_line({"true"}, {}, MemoryFile(input).path); }

void values(std::string_view input) {
  input = as_c_string(input);
  if (const auto duration = parse_duration(input)) expect(duration->count() >= 0, "no duration is negative");
  if (const auto range = parse_port_range(input)) expect(range->size() > 0, "a range has a port");
  if (const auto subnet = Subnet::parse(input)) expect(subnet->contains(subnet->base), "a subnet holds its base");
  if (const auto numbers = parse_ranges(input, 255)) {
    expect(parse_ranges(format_ranges(*numbers), 255) == numbers, "ranges are written as they are read");
  }
  const Endpoint endpoint = parse_endpoint(input, 1);
  const Endpoint again = parse_endpoint(format_endpoint(endpoint.host, endpoint.port), 1);
  expect(again.host == endpoint.host && again.port == endpoint.port, "endpoints are written as they are read");
}

void program(std::string_view input) {
  const auto words = split(as_c_string(input), '\n');
  expect_printable(find_nested_launcher({words.begin(), words.end()}).value_or(""));
  for (const auto& command : unconditional_commands(input)) expect(!command.empty(), "a command has a word");
}

// What srun sends to the nodes, which a user can forge.
void step_record(std::string_view input) {
  refuse_long_lists(input);
  const Environment variables = without_leftovers(to_variables(input));
  slurm::hand_over_from_variables(variables);
  const slurm::Step step = slurm::step_from_variables(variables);
  parse_settings(step.settings, "--dl-");
  expect(slurm::task_rank(variables, step.nodes).node < std::ssize(step.nodes), "a task is on one of the nodes");
}

// srun's options as lines of NAME=VALUE, alone and inside a job.
void slurm_request(std::string_view input) {
  refuse_long_lists(input);
  slurm::GivenOptions given;
  for (const auto& [name, value] : to_variables(input)) {
    if (printable(value) == value) given[name] = {value};  // Slurm has parsed them before us.
  }
  slurm::count_gpus(input);
  const slurm::Allocation job{.nodes = {{"n1", 16, 8}, {"n2", 4, 2}}, .tres_per_job = "gres/gpu:10", .tasks = 2};
  for (const int release : {2205, 2605}) {
    slurm::plan_tasks(given, std::nullopt, release);
    slurm::plan_tasks(given, job, release);
  }
}

}  // namespace

Targets user_input_targets() {
  return {{"host_list", host_list},
          {"count_list", count_list},
          {"host_file", host_file},
          {"hosts_flag", hosts_flag},
          {"lsf_hosts", lsf_hosts},
          {"command_line", command_line},
          {"site_file", site_file},
          {"values", values},
          {"program", program},
          {"step_record", step_record},
          {"slurm_request", slurm_request}};
}

}  // namespace dlrun::fuzz
