// The doctor's checks, on values that a sandbox cannot produce. libcuda is a stand-in, except in the last test.
#include <rapidcheck.h>

#include "checks.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "doctor/checks/checks.hpp"
#include "doctor/gpus.hpp"
#include "doctor/node_steps.hpp"
#include "doctor/plugin_file.hpp"
#include "fake_root.hpp"

namespace dlrun::doctor {
namespace {

using namespace std::chrono_literals;

// "fault: message; fix" for each.
std::vector<std::string> lines(const Findings& findings) {
  constexpr std::array kNames{"ok", "skipped", "warning", "fault"};
  std::vector<std::string> result;
  for (const Finding& finding : findings) {
    result.push_back(
        fmt::format("{}: {}; {}", kNames.at(static_cast<int>(finding.severity)), finding.message, finding.fix));
  }
  return result;
}

auto line(const char* start, const char* part = "") { return AllOf(StartsWith(start), HasSubstr(part)); }

TEST(DoctorReport, FoldsHostsAndKeepsTextAsText) {
  Findings findings;
  add(findings, "a", "n1", {fault("bad \x1b[2J\"\xff", "mend")});
  add(findings, "b", "", {ok("fine")});
  add(findings, "a", "n2", {fault("bad \x1b[2J\"\xff", "mend"), ok("good")});
  EXPECT_EQ(to_text(fold(findings)),
            "fault    a          n[1-2]: bad \\x1b[2J\"\xff\n                    fix: mend\n"
            "ok       a          n2: good\nok       b          fine\n\n1 fault, 0 warnings, 0 skipped\n");
  EXPECT_EQ(from_json_report(to_json_report(findings)).at(0).message, "bad \x1b[2J\"\uFFFD");
  EXPECT_THAT(error_of([] { from_json_report(R"({"version": 2})"); }), HasSubstr("another version"));
}

TEST(DoctorSite, ReadsNodesAndPartitions) {
  const SlurmSite site = parse_site(
      "JobDefaults = DefMemPerGPU=9,DefCpuPerGPU=6\nPlugStackConfig = (null)\n",
      "NodeName=a CPUEfctv=48 CPUTot=64 Gres=gpu:a:4(S:0,1),gpu:b:4(S:1),shard:80 State=MIXED+CLOUD Reason=State=DOWN\n"
      "NodeName=b CPUTot=8 Gres=gpu:2 State=IDLE+CLOUD+POWERED_DOWN\nNodeName=c Gres=(null) State=IDLE+DRAIN\n",
      "PartitionName=big Nodes=a JobDefaults=(null)\nPartitionName=small Nodes=b,a\nPartitionName=no Nodes=(null)\n");
  EXPECT_EQ(site.config["PlugStackConfig"], "");
  EXPECT_TRUE(site.find("a")->takes_jobs());
  EXPECT_FALSE(site.find("b")->takes_jobs());
  EXPECT_FALSE(site.find("c")->takes_jobs());
  EXPECT_EQ(site.own_node("b.example", {}), site.find("b"));
  EXPECT_THAT(lines(check_cpus_per_gpu(site)), ElementsAre(line("ok: partition big has DefCpuPerGPU=6"),
                                                           line("fault: partition small", "write DefCpuPerGPU=4")));
  EXPECT_EQ(parse_release("slurm 26.05.0-0rc1\n"), "26.05");
}

TEST(DoctorCgroups, NeedTheTaskPlugin) {
  const auto check = [](const std::string& plugins) {
    return lines(check_cgroup_settings(parse_site(
        "ConstrainCores = yes\nConstrainDevices = no\nProctrackType = proctrack/cgroup\nTaskPlugin = " + plugins, "",
        "")));
  };
  EXPECT_THAT(check("cgroup,affinity"), ElementsAre(line("ok")));
  EXPECT_THAT(check("task/affinity"), ElementsAre(line("warning", "task/cgroup")));
}

TEST(DoctorPluginFile, SurvivesAnyDamage) {
  const std::string image = *read_file(NVML_STAND_IN, 1 << 30);
  EXPECT_FALSE(identify_plugin(image));
  EXPECT_TRUE(rc::check([&](const std::vector<std::pair<std::uint16_t, char>>& damage, std::uint8_t cut) {
    std::string bytes = image;
    for (const auto& [place, value] : damage) {  // The header is first, and the table of sections last.
      bytes[place % 8 == 0 ? 32 + place / 8 % 32 : bytes.size() - 1 - place % 2048] = value;
    }
    bytes.resize(bytes.size() - cut);
    RC_ASSERT(!identify_plugin(bytes));
  }));
}

// Two sockets of two NUMA nodes of two cores, whose threads are numbered far apart. The GPUs are on nodes 3 and 0.
std::vector<std::string> gres(const std::string& conf, int gpus = 2) {
  Machine machine{.accelerators = {{"0000:41:00.0", "", {6, 7, 14, 15}}, {"0000:81:00.0", "", {0, 1, 8, 9}}}};
  for (int core = 0; core < 8; ++core) machine.cores.push_back({{core, core + 8}, core / 2});
  const FakeRoot root;
  return lines(check_gres({.name = "n2", .cores_per_socket = 4, .gpus = gpus},
                          read_config_lines(root.write("/gres.conf", conf)),
                          {.gpus = {{"0000:41:00.0", "/dev/nvidia0"}, {"0000:81:00.0", "/dev/nvidia1"}}}, machine));
}

TEST(DoctorGres, AsksForWholeSocketsInCoreNumbers) {
  EXPECT_THAT(gres("Name=gpu File=/dev/nvidia[0-1]"),
              ElementsAre(line("warning", "File=/dev/nvidia0 Cores=4-7; File=/dev/nvidia1 Cores=0-3")));
  EXPECT_THAT(gres("Name=gpu File=/dev/nvidia0 Cores=6-7,14-15\nName=gpu File=/dev/nvidia1 Cores=0-3"),
              ElementsAre(line("fault", "line: File=/dev/nvidia0 Cores=4-7")));
  EXPECT_THAT(gres("Name=gpu File=/dev/nvidia0 Cores=0,2,4,6\nName=gpu File=/dev/nvidia1 Cores=0-3"),
              ElementsAre(line("fault", "line: File=/dev/nvidia0 Cores=4-7")));
  EXPECT_THAT(gres("nodename=n[1-2] name=gpu \\\n file=/dev/nvidia0 cores=4-7 # near\nNodeName=n3 Name=gpu File=/x\n"
                   "Name=gpu File=\"/dev/nvidia1\" Cores=0-3\nName=nic File=/dev/ib0"),
              ElementsAre(line("ok: gres.conf matches")));
}

TEST(DoctorGres, CountsGpusUnlessThereMayBeInstances) {
  EXPECT_THAT(gres("AutoDetect=nvml", 14), ElementsAre(line("ok: Slurm detects")));
  EXPECT_THAT(gres("AutoDetect=nvml", 1), ElementsAre(line("warning", "Gres=gpu:2")));
  EXPECT_THAT(gres("NodeName=n2 AutoDetect=off\nAutoDetect=nvml", 3), ElementsAre(line("fault", "a lost GPU")));
  EXPECT_THAT(gres(""), ElementsAre(line("skipped")));
}

TEST(DoctorNames, TellAnAddressWithoutANameFromNeither) {
  Interface own{"eth0", *IpAddress::parse("192.0.2.9")};
  const NetworkView view{"192.0.2.9",
                         {own},
                         [](const std::string& name) {
                           const auto address = IpAddress::parse(name);
                           return address ? std::vector{*address} : std::vector<IpAddress>();
                         },
                         [&](const IpAddress&) { return own; }};
  EXPECT_THAT(
      lines(check_names(view, {{"a", "a", "192.0.2.1"}, {"b", "b", "b"}, {.name = "c", .state = "POWERED_DOWN"}}, {})),
      ElementsAre(line("ok"), line("fault: no address is known for b;"), line("warning", "leads to a;")));
  EXPECT_THAT(lines(check_interfaces({}, {}, true)), ElementsAre(line("warning: only loopback")));
  EXPECT_THAT(lines(check_interfaces(view, {.iface = "ib0"}, false)), ElementsAre(line("ok", "login node")));
}

TEST(DoctorPorts, MayBeReservedAmongTheEphemeral) {
  const FakeRoot root;
  root.write("/proc/sys/net/ipv4/ip_local_port_range", "1024\t65000\n");
  root.write("/proc/sys/net/ipv4/ip_local_reserved_ports", "20000-20999\n");
  root.write("/proc/net/tcp6", "sl local remote st\n0: 00:4E20 00:0000 0A\n1: 00:4E21 01:0016 01\n");
  PortUse use = read_port_use(root.path());
  EXPECT_THAT(use.listening, ElementsAre(20000));
  EXPECT_THAT(lines(check_ports({20000, 20999}, use, {})), ElementsAre(line("ok")));
  EXPECT_THAT(lines(check_ports({20000, 21000}, use, {})), ElementsAre(line("warning", "outgoing")));
  use.listening = *parse_ranges("20000-20199", kMaxPort);
  EXPECT_THAT(lines(check_ports({20000, 20999}, use, {})), ElementsAre(line("warning: 200 ports")));
}

TEST(DoctorSteps, NameWhatEndedThem) {
  const auto read = [](const Outcome& outcome) {
    return lines(read_step("n1", outcome, {.wait = 1s, .through_plugin = true, .doctor = {"/bin/dlrun"}}));
  };
  EXPECT_THAT(read({125, "", "dlrun: port 1 is in use\nsrun: error: n1: task 0: Exited\n"}),
              ElementsAre(line("fault", "'dlrun: port 1 is in use'")));
  EXPECT_THAT(read({}), ElementsAre(line("fault", "did not end in time")));
  EXPECT_THAT(read({2, "a prolog\ndlrun-doctor step=1.0\n{", "too old\n"}),
              ElementsAre(line("ok"), line("warning", "'too old'")));
}

std::vector<std::string> cuda(Environment environment, const char* library = CUDA_STAND_IN, Duration timeout = 2min) {
  environment.try_emplace("STAND_IN_BUSES", "41 42 C1");
  return lines(
      examine_cuda({.gpus = {{"0000:41:00.0"}, {"0000:42:00.0"}, {"0000:c1:00.0"}}}, environment, library, timeout));
}

bool cuda_is_left_out() { return ask_cuda("/nowhere").state == CudaView::State::kLeftOut; }

TEST(DoctorCuda, SaysWhatItLeavesOut) {
  EXPECT_THAT(lines(check_cuda({}, {})), ElementsAre(line("skipped", "built without cuda.h")));
  EXPECT_THAT(cuda({{"CUDA_VISIBLE_DEVICES", ""}}), ElementsAre(line("skipped", "may use no GPU")));
}

TEST(DoctorCuda, ComparesOrdinalsAndAsksForPeerAccess) {
  if (cuda_is_left_out()) GTEST_SKIP() << "built without the CUDA toolkit's header";
  EXPECT_THAT(cuda({}), ElementsAre(line("ok", "CUDA 12.4, and numbers 3 GPUs as we do"), line("ok", "peer access")));
  EXPECT_THAT(cuda({{"CUDA_VISIBLE_DEVICES", "2"}, {"STAND_IN_BUSES", "C1"}}), ElementsAre(line("ok")));
  EXPECT_THAT(cuda({{"STAND_IN_BUSES", "41 C1 42"}}), Contains(line("fault: cuda:1 is 0000:c1:00.0")));
  EXPECT_THAT(cuda({{"STAND_IN_BUSES", "41 42"}}), Contains(line("fault: CUDA has 2 GPUs, but we count 3")));
  EXPECT_THAT(cuda({{"STAND_IN_FAULT", "islands"}}), Contains(line("warning", ": 0-2, 1-2;")));
}

TEST(DoctorCuda, OutlivesASickDriver) {
  if (cuda_is_left_out()) GTEST_SKIP() << "built without the CUDA toolkit's header";
  EXPECT_THAT(cuda({}, "/nowhere"), ElementsAre(line("fault", "library does not load")));
  EXPECT_THAT(cuda({}, NVML_STAND_IN), ElementsAre(line("fault", "has no cuInit")));
  EXPECT_THAT(cuda({{"STAND_IN_FAULT", "no-fabric"}}), ElementsAre(line("fault", "(802); start nvidia-fabricmanager")));
  EXPECT_THAT(cuda({{"STAND_IN_FAULT", "crash"}}), ElementsAre(line("fault: asking CUDA")));
  EXPECT_THAT(cuda({{"STAND_IN_FAULT", "hang"}}, CUDA_STAND_IN, 100ms), ElementsAre(line("fault", "did not finish")));
}

}  // namespace
}  // namespace dlrun::doctor
