// Plans for the wiring of real GPU machines, each loaded by hwloc from an XML file.
#include "machines/real_machines.hpp"

#include <cstdio>
#include <memory>

#include "checks.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/explain.hpp"
#include "dlrun/placement/read_node.hpp"
#include "fake_root.hpp"

namespace dlrun {
namespace {

class RealMachine : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const NodeRequest request{.options = {.topology = file_}, .from_file_only = true};
    plan_ = place_node(request, count_gpus(request));
  }

  // The CPUs of a location, by hwloc's own tool. It can read comments only with a plugin.
  std::vector<int> cpus_of(const std::string& location) const {
    const FakeRoot scratch;
    const std::string command =
        fmt::format("sed '/<!--/,/-->/d' '{0}' >{1}/t.xml && hwloc-calc -i {1}/t.xml --taskset {2}", file_,
                    scratch.path(), location);
    // NOLINTNEXTLINE(bugprone-command-processor): the shell gets only the test's own words.
    const std::unique_ptr<FILE, int (*)(FILE*)> tool(::popen(command.c_str(), "r"), ::pclose);
    const std::string mask(trim(read_to_end(::fileno(tool.get()), 1 << 16).value_or("")));
    EXPECT_THAT(mask, StartsWith("0x"));
    std::vector<int> cpus;
    for (int cpu = 0; cpu / 4 + 2 < std::ssize(mask); ++cpu) {
      if ((std::stoi(mask.substr(mask.size() - 1 - cpu / 4, 1), nullptr, 16) >> (cpu % 4)) & 1) cpus.push_back(cpu);
    }
    return cpus;
  }

  const NodePlacement& plan() const { return plan_; }

 private:
  FakeRoot directory_;
  std::string file_ = directory_.write("/" + GetParam() + ".xml", to_xml(hwloc_xml::real_machines().at(GetParam())()));
  NodePlacement plan_;
};

TEST_P(RealMachine, RanksAreNearTheirGpusAndCoverTheMachine) {
  std::vector<int> used;
  std::size_t total = 0;
  for (const Placement& rank : plan().ranks) {
    const auto local = cpus_of("pci=" + rank.gpus.at(0).pci);
    EXPECT_THAT(common(rank.cpus, local), Not(IsEmpty())) << rank.gpus[0].pci;
    add_to(used, rank.cpus);
    total += rank.cpus.size();
  }
  EXPECT_EQ(used, cpus_of("all"));
  EXPECT_TRUE(total == used.size() || used.size() < plan().ranks.size()) << "ranks overlap";
}

TEST_P(RealMachine, HasTheExpectedPlan) {
  const auto count = static_cast<int>(plan().ranks.size());
  std::vector<PlacedRank> ranks(count);
  for (int i = 0; i < count; ++i) ranks[i] = {{.global = i, .local = i}, plan().ranks[i]};
  std::string text = explain_ranks({{.nodes = {{"node", count}}}, count}, ranks);
  for (const auto& notice : plan().notices) text += "dlrun: " + notice + "\n";
  EXPECT_EQ(text, read_file(SOURCE_DIR "/tests/unit/plans/" + GetParam() + ".txt").value_or("")) << text;
}

std::string name_of(const testing::TestParamInfo<std::string>& machine) {
  std::string name = machine.param;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

std::vector<std::string> machine_names() {
  std::vector<std::string> names;
  for (const auto& [name, describe] : hwloc_xml::real_machines()) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, RealMachine, testing::ValuesIn(machine_names()), name_of);

}  // namespace
}  // namespace dlrun
