#include "doctor/doctor.hpp"

#include <unistd.h>

#include <algorithm>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/read_node.hpp"
#include "doctor/checks/checks.hpp"
#include "doctor/gpus.hpp"
#include "doctor/node_steps.hpp"
#include "doctor/plugin.hpp"
#include "doctor/site_settings.hpp"

namespace dlrun::doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 30s;
constexpr Duration kCudaTimeout = 1min;  // Without persistence mode, a driver takes seconds for each GPU.

std::string own_path() { return link_target("/proc/self/exe"); }

class Examination {
 public:
  explicit Examination(const DoctorRequest& doctor_request)
      : request_(doctor_request), environment_(doctor_request.environment) {}

  Findings run() {
    const bool has_slurm = is_on_path("scontrol", environment_);
    if (!has_slurm && !request_.hosts.empty()) {
      throw usage_error(
          "with --doctor, --hosts names nodes of Slurm, and scontrol is not on the PATH; run dlrun "
          "--doctor on each host");
    }
    if (has_slurm) {
      ask_slurm();
      examine_plugin();
    } else {
      here("slurm", {skipped("scontrol is not on the PATH, so Slurm and the plugin were not checked")});
    }
    examine_settings();
    if (controller_answers_) {
      add(findings_, "cgroups", "", check_cgroup_settings(site_));
      if (node_ != nullptr && slurm::is_in_step(environment_))
        here("cgroups", check_step_cgroup(site_.config, step_cgroup_cpus("")));
      add(findings_, "cpus", "", check_cpus_per_gpu(site_));
    }
    examine_network();
    examine_gpus();
    if (controller_answers_ && !request_.standalone) examine_other_nodes();
    return fold(findings_);
  }

 private:
  void here(std::string_view check, Findings more) { add(findings_, check, host_, std::move(more)); }

  void ask_slurm() {
    const auto answers = run_commands({{"scontrol", "show", "config"},
                                       {"scontrol", "--oneliner", "--all", "show", "node"},
                                       {"scontrol", "--oneliner", "show", "partition"},
                                       {"scontrol", "--version"}},
                                      environment_, 1min);
    release_ = parse_release(answers[3].output);
    site_ = parse_site(answers[0].output, answers[1].output, answers[2].output);
    node_ = site_.own_node(host_, environment_);
    if (node_ != nullptr) host_ = node_->name;
    config_directory_ = find_config_directory(site_.config, environment_);
    for (const Outcome& answer : answers) {
      if (answer.exit_code == 0) continue;
      here("slurm", {fault("scontrol gets no answer, so the cluster was not checked: " + answer.complaint(),
                           "see whether slurmctld and munged run, and what SLURM_CONF names")});
      return;
    }
    controller_answers_ = true;
    here("slurm", {ok(fmt::format("Slurm {} answers, with {}", release_, counted(site_.nodes.size(), "node")))});
  }

  // srun loads the plugin, so it is asked only once the file is known to fit.
  void examine_plugin() {
    if (release_.empty()) return;
    std::string path = site_.config["PlugStackConfig"];
    if (!path.starts_with('/') && !config_directory_.empty()) {
      path = fmt::format("{}/{}", config_directory_, path.empty() ? "plugstack.conf" : path);
    }
    const bool is_configless = !path.starts_with('/');
    if (!is_configless && !read_plugstack(path)) return;
    if (!is_on_path("srun", environment_) || (!is_configless && !entry_)) return;
    const Outcome help = run_command({"srun", "--help"}, environment_);
    srun_has_plugin_ = help.output.find("--dl-framework") != std::string::npos;
    if (srun_has_plugin_) {
      here("plugin", {ok("srun has the --dl-* options")});
    } else if (entry_) {
      plugin_is_broken_ = true;
      here("plugin", {fault("srun does not load the plugin: " + help.complaint(),
                            fmt::format("install the libraries that `ldd {}` misses", entry_->path))});
    } else {
      here("plugin", {warning("srun has no --dl-* options, so only dlrun itself works",
                              "install the plugin here, and name it in the controller's plugstack.conf")});
    }
  }

  bool read_plugstack(const std::string& path) {
    Findings findings;
    try {
      const auto lines = read_config_lines(path);
      if (Findings pyxis = check_pyxis(lines, environment_, /*runs_tasks=*/node_ != nullptr); !pyxis.empty()) {
        here("containers", std::move(pyxis));
      }
      const auto entries = find_plugin_entries(lines, site_.config["PluginDir"]);
      findings = check_plugin_entries(entries, path, release_);
      if (!entries.empty()) entry_ = entries[0];
    } catch (const Error& error) {
      findings = {fault(error.what(), "correct the file, and let every user read it")};
    }
    plugin_is_broken_ = count(findings, Severity::kFault) > 0;
    here("plugin", std::move(findings));
    return !plugin_is_broken_;
  }

  void examine_supervisor(const std::string& dlrun) {
    if (dlrun.empty()) {
      here("plugin", {warning("the plugin's line has no dlrun=, so supervised runs must guess where dlrun is",
                              fmt::format("add dlrun={} in {}", own_path(), entry_->listed_in))});
      return;
    }
    Outcome version;
    if (dlrun.starts_with('/')) {
      version = run_command({dlrun, kVersionFlag, kProtocolsWord}, environment_);
      // Another program may name itself only if the flag stands alone.
      if (version.output.empty()) version = run_command({dlrun, kVersionFlag}, environment_);
    }
    const std::string_view answer = trim(version.output);
    const auto conflict = find_release_conflict(answer);
    if (!conflict) return;
    here("plugin", {fault(fmt::format("supervised runs need {}, but dlrun={} {}", own_release_name(), dlrun,
                                      answer.empty() ? "does not run" : *conflict),
                          fmt::format("give that release's absolute path in {}", entry_->listed_in))});
  }

  void examine_settings() {
    const SiteSettings launcher = check_site_settings(request_.site_words, request_.site_file);
    here("settings", launcher.faults);
    SiteSettings plugin;
    if (entry_) {
      examine_supervisor(entry_->dlrun);
      plugin = check_site_settings(entry_->settings, entry_->listed_in);
      srun_has_plugin_ &= plugin.faults.empty();  // It would refuse the steps.
      here("settings", plugin.faults);
      here("settings", compare_site_settings(plugin, launcher));
    }
    options_ = parse_settings(merge_settings({request_.settings, plugin.valid, launcher.valid}), "--");
  }

  void examine_network() {
    const NetworkView view{local_host_name(), local_interfaces(), resolve, interface_towards};
    here("names", in_child("looking up the nodes' names", kTimeout, "see whether the name servers answer",
                           [&] { return check_names(view, site_.nodes, options_); }));
    here("interfaces", check_interfaces(view, options_, /*runs_ranks=*/node_ != nullptr || !controller_answers_));
    here("ports", check_ports(options_.port_range, read_port_use(""), site_.config));
  }

  // Even the driver's files hang once a GPU has fallen off the bus, so each of these has a child.
  void examine_gpus() {
    const std::string fix = "see whether lstopo and nvidia-smi work, and what the kernel's log says";
    Findings driver = in_child("reading the machine", kTimeout, fix,
                               [] { return check_driver(find_gpu_inventory({}), load_machine({})); });
    const bool is_readable = count(driver, Severity::kFault) == 0;
    here("gpus", std::move(driver));
    if (!is_readable) return;
    here("gpus", examine_cuda(read_gpu_inventory(""), environment_, "libcuda.so.1", kCudaTimeout));
    if (node_ == nullptr) return;
    if (const std::string& file = options_.topology; !file.empty()) {
      const std::string write_anew = "write it anew on this node: lstopo --disallowed --of xml " + file;
      here(
          "settings", in_child("reading the topology file " + quote(file), kTimeout, write_anew, [&]() -> Findings {
            const Machine real = load_machine({.with_devices = false});
            const Machine cached = load_machine({.xml_file = file});
            if (std::ranges::equal(real.cores, cached.cores, {}, &Core::cpus, &Core::cpus))
              return {ok(fmt::format("the topology file {} has this node's cores", quote(file)))};
            return {fault(fmt::format("the topology file {} has other cores than this node", quote(file)), write_anew)};
          }));
    }
    here("gres", in_child("reading gres.conf", kTimeout, "correct gres.conf", [&] {
           return check_gres(*node_, read_config_lines(config_directory_ + "/gres.conf"), read_gpu_inventory(""),
                             load_machine({}));
         }));
  }

  void examine_other_nodes() {
    if (plugin_is_broken_) {
      add(findings_, "nodes", "", {skipped("no step was started, as srun would load that plugin", "mend it first")});
      return;
    }
    if (lookup(environment_, "SLURM_STEP_NUM_TASKS").value_or("1") != "1") {
      add(findings_, "nodes", "", {skipped("this is one task of several, so it checks only its own node")});
      return;
    }
    StepRequest request{.hosts = request_.hosts,
                        .wait = request_.wait,
                        .through_plugin = srun_has_plugin_,
                        .doctor = {own_path(), "--doctor", "--standalone", "--json"},
                        .environment = environment_};
    for (const auto& [name, setting] : request_.settings) {
      request.doctor.push_back(fmt::format("--{}={}", name, setting.value));
    }
    try {
      for (Finding& finding : examine_nodes(site_, request)) findings_.push_back(std::move(finding));
    } catch (const Error& error) {
      if (error.exit_code() == kExitUsage) throw;
      here("nodes", {warning(fmt::format("no step was started: {}", error.what()),
                             "unset SLURM_JOB_ID if it is left from a job that has ended")});
    }
  }

  const DoctorRequest& request_;
  const Environment& environment_;
  std::string host_ = local_host_name();
  Findings findings_;
  std::string release_;
  SlurmSite site_;
  const SlurmNode* node_ = nullptr;
  std::string config_directory_;
  bool controller_answers_ = false;
  std::optional<PluginEntry> entry_;
  bool plugin_is_broken_ = false;
  bool srun_has_plugin_ = false;
  Options options_;
};

}  // namespace

Report examine(const DoctorRequest& doctor_request) {
  const Findings findings = Examination(doctor_request).run();
  return {doctor_request.json ? to_json_report(findings) : to_text(findings),
          count(findings, Severity::kFault) > 0 ? 1 : 0};
}

}  // namespace dlrun::doctor
