// Host files, --hosts, and the three batch systems from their documented variables and files.
#include "checks.hpp"
#include "clusters/cluster.hpp"
#include "dlrun/base/text.hpp"
#include "fake_root.hpp"

namespace dlrun {
namespace {

using namespace std::string_literals;
using Words = std::vector<std::string>;

// "ada@oak:8 ash:0"
std::string describe(const Cluster& cluster, int Host::*slots = &Host::ranks) {
  Words hosts;
  for (const Host& host : cluster.hosts) {
    hosts.push_back(fmt::format("{}{}:{}", host.user.empty() ? "" : host.user + "@", host.name, host.*slots));
  }
  return join(hosts, " ");
}

Words last_starter(const Cluster& cluster) {
  return std::get<FanOut>(cluster.start).starters([](auto /*node*/) { return Words{"/my bin/dlrun"}; }).back().argv;
}

std::string refusal_of(const ClusterQuery& query) {
  return error_of([&] { find_cluster(query); });
}

class HostFile : public testing::Test {
 protected:
  std::string write(const std::string& text) const { return root_.write("/hosts", text); }
  std::string read(const std::string& text) const { return describe(find_cluster({.hostfile = write(text)})); }
  std::string refusal(const std::string& text) const { return refusal_of({.hostfile = write(text)}); }

  // A PATH that has only this program.
  std::string path_with(const std::string& program) const {
    const std::filesystem::path file = root_.write(fmt::format("/{0}/{0}", program), "");
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
    return file.parent_path();
  }

 private:
  FakeRoot root_;
};
using BatchJob = HostFile;

TEST_F(HostFile, EveryFormGivesTheSameHosts) {
  for (const auto& text : Words{
           "oak slots=2\nash slots=1\n",
           "oak  slots = 2 max_slots=8\nash max-slots=1\n",
           "oak:2\nash:1\n",
           "oak 2\nash 1\n",
           "oak\nash\noak\n",
           "oak:1\nash:1\noak slots=1\n",
           "oak 1 a.q@oak UNDEFINED\nash 1 a.q@ash <NULL>\noak 1 b.q@oak 0,0:0,1\n",
           "\xEF\xBB\xBF# ours\r\n\r\n\toak\tslots=2\t# new\r\n \r\n\xEF\xBB\xBF"s + "ash:1#old",
           "oak:2\rash:1\r",
           "oak:2,ash:1,\n",
           "\xFF\xFEo\0a\0k\0:\0002\0\r\0\n\0a\0s\0h\0:\0001\0"s,
           "\xFE\xFF\0o\0a\0k\0:\0002\0\n\0a\0s\0h\0:\0001"s,
       }) {
    EXPECT_EQ(read(text), "oak:2 ash:1") << quote(text);
  }
}

TEST_F(HostFile, TakesUsersRangesAndAddresses) {
  EXPECT_EQ(read("oak\nash slots=2\n"), "oak:0 ash:2");
  EXPECT_EQ(read("ada@gpu[09-10,01] slots=4\noak user=bo"), "ada@gpu09:4 ada@gpu10:4 ada@gpu01:4 bo@oak:0");
  EXPECT_EQ(read("2001:db8::1:2\nada@[2001:db8::2]:4\n192.0.2.7:3"), "2001:db8::1:2:0 ada@2001:db8::2:4 192.0.2.7:3");
  EXPECT_EQ(describe(find_cluster({.hosts = "g[3,1]:2, ada@oak [2001:db8::2]"})), "g3:2 g1:2 ada@oak:0 2001:db8::2:0");
}

TEST_F(HostFile, QuotesABadLineWithItsNumber) {
  for (const auto& [line, reason] : std::vector<std::pair<std::string, std::string>>{
           {"ash slots=0", "'0' is not a number of slots from 1 to 4096"},
           {"ash:many", "'many' is not a number of slots"},
           {"ash:2 slots=2", "it gives the slots twice"},
           {"ash slot=2", "'slot' is not one of slots, max_slots and user"},
           {"ash elm", "'elm' is not understood after a host"},
           {"ash 2 elm 2", "'2 elm 2' is not understood"},
           {"ash,2", "'2' is not a host's name"},
           {":2", "'' is not a host's name"},
           {"-v", "'-v' is not a host's name"},
           {"-v@ash", "'-v' is not a user's name"},
           {"ash;elm", "'ash;elm' is not a host's name"},
           {"gpu[4-1]", "runs backwards"},
           {"oak:4096", "it gives oak more than 4096 slots"},
           {"gpu[1-65536]", "it makes more than 65536 hosts"},
       }) {
    EXPECT_THAT(refusal("oak\r\n\r\n" + line), AllOf(StartsWith("exit 2: line 3 of the host file '"),
                                                     HasSubstr(" is '" + line + "': "), HasSubstr(reason)));
  }
}

TEST_F(HostFile, RefusesWhatIsEmptyMissingOrTooLarge) {
  EXPECT_THAT(refusal("# none\n"), HasSubstr("(--hostfile) names no host"));
  EXPECT_THAT(refusal(std::string(70'000, 'a')), HasSubstr("it is longer than 64 KiB"));
  EXPECT_THAT(refusal_of({.hostfile = "/dev/zero"}), HasSubstr("is larger than 64 MiB"));
  EXPECT_THAT(refusal_of({.hostfile = "/no/hosts"}), HasSubstr("'/no/hosts' (--hostfile): No such file"));
  EXPECT_THAT(refusal_of({.hosts = "oak,-v"}), StartsWith("exit 2: '-v' in --hosts is not valid"));
}

TEST(Hosts, NnodesTakesTheFirst) {
  EXPECT_EQ(describe(find_cluster({.nnodes = NodeRange{2, 2}, .hosts = "oak,ash,elm"})), "oak:0 ash:0");
  EXPECT_EQ(find_cluster({.nnodes = NodeRange{1, 8}, .hosts = "oak,ash"}).nodes.max, 2);
  EXPECT_THAT(refusal_of({.nnodes = NodeRange{3, 3}, .hosts = "oak,ash"}), HasSubstr("3 nodes, but --hosts has 2"));
}

TEST(Hosts, RuleOutOtherWaysToFindNodes) {
  EXPECT_THAT(refusal_of({.hosts = "oak", .hostfile = "f"}), HasSubstr("rules out --hostfile"));
  EXPECT_THAT(refusal_of({.standalone = true, .hosts = "oak"}), HasSubstr("rules out --standalone"));
  EXPECT_THAT(refusal_of({.node_rank = 0, .hosts = "oak"}), HasSubstr("rules out --node-rank"));
  EXPECT_THAT(refusal_of({.rdzv_endpoint = "oak", .hosts = "oak"}), HasSubstr("rules out --rdzv-endpoint"));
}

TEST(Hosts, ThisMachineAloneOpensNoPort) {
  EXPECT_EQ(std::get<Alone>(find_cluster({.hosts = "localhost:3"}).start).place.host.ranks, 3);
}

TEST(Ssh, TakesTheUsersFlagsFirstOrAnotherCommand) {
  const auto with = [](const std::string& value) {
    return ClusterQuery{.environment = {{"DLRUN_SSH", value}}, .hosts = "ada@oak"};
  };
  EXPECT_THAT(last_starter(find_cluster(with("-i 'my key'"))),
              ElementsAre("ssh", "-i", "my key", "-T", "-oBatchMode=yes", "-oConnectTimeout=20",
                          "-oServerAliveInterval=15", "-oServerAliveCountMax=22", "ada@oak", "'/my bin/dlrun'"));
  EXPECT_THAT(last_starter(find_cluster(with("oarsh"))), ElementsAre("oarsh", "ada@oak", "'/my bin/dlrun'"));
  EXPECT_THAT(refusal_of(with("ssh 'open")), HasSubstr("is not valid for DLRUN_SSH"));
}

TEST_F(BatchJob, Pbs) {
  Environment job{{"PBS_JOBID", "7.srv"}, {"PBS_NODEFILE", write("oak\noak\nash\n")}, {"PATH", path_with("pbs_tmrsh")}};
  const Cluster cluster = find_cluster({.environment = job});
  EXPECT_EQ(describe(cluster, &Host::cpu_slots), "oak:2 ash:1");
  EXPECT_EQ(describe(cluster), "oak:0 ash:0");
  EXPECT_THAT(last_starter(cluster), ElementsAre("pbs_tmrsh", "ash", "/my bin/dlrun"));
  job["PATH"] = path_with("pbsdsh");
  EXPECT_THAT(last_starter(find_cluster({.environment = job})),
              ElementsAre("pbsdsh", "-n", "2", "--", "/my bin/dlrun"));
  job["DLRUN_SSH"] = "ssh";
  EXPECT_EQ(find_cluster({.environment = job}).description, "2 hosts of PBS job 7.srv, through ssh");
}

TEST_F(BatchJob, GridEngine) {
  Environment job{{"JOB_ID", "7"}, {"SGE_TASK_ID", "3"}, {"SGE_ROOT", "/sge"}, {"PATH", path_with("qrsh")}};
  EXPECT_EQ(find_cluster({.environment = job}).description, "this machine alone");
  job["PE_HOSTFILE"] = write("oak 4 all.q@oak UNDEFINED\nash 2 all.q@ash UNDEFINED\n");
  const Cluster cluster = find_cluster({.environment = job});
  EXPECT_EQ(cluster.job_id, "7.3");
  EXPECT_EQ(describe(cluster, &Host::cpu_slots), "oak:4 ash:2");
  EXPECT_THAT(last_starter(cluster), ElementsAre("qrsh", "-inherit", "-noshell", "ash", "/my bin/dlrun"));
}

TEST_F(BatchJob, Lsf) {
  Environment job{{"LSB_JOBID", "7"}, {"LSB_DJOB_HOSTFILE", write("elm\nelm\n")}, {"PATH", path_with("blaunch")}};
  EXPECT_EQ(describe(find_cluster({.environment = job}), &Host::cpu_slots), "elm:2");
  job["LSB_MCPU_HOSTS"] = "oak 4 ash 2 ";
  const Cluster cluster = find_cluster({.environment = job});
  EXPECT_EQ(describe(cluster, &Host::cpu_slots), "oak:4 ash:2");
  EXPECT_THAT(last_starter(cluster), ElementsAre("blaunch", "-n", "ash", "'/my bin/dlrun'"));
}

TEST_F(BatchJob, ADamagedListIsNeverOneNode) {
  for (const auto& [job, reason] : std::vector<std::pair<Environment, std::string>>{
           {{{"PBS_JOBID", "7"}}, "no PBS_NODEFILE lists its hosts"},
           {{{"PBS_JOBID", "7"}, {"PBS_NODEFILE", write("")}}, "(PBS_NODEFILE) names no host"},
           {{{"JOB_ID", "7"}, {"SGE_ROOT", "/sge"}, {"NHOSTS", "2"}}, "no PE_HOSTFILE lists its hosts"},
           {{{"JOB_ID", "7"}, {"SGE_ROOT", "/sge"}, {"PE_HOSTFILE", "/no/file"}}, "(PE_HOSTFILE): No such file"},
           {{{"LSB_JOBID", "7"}}, "no LSB_MCPU_HOSTS or LSB_DJOB_HOSTFILE lists its hosts"},
           {{{"LSB_JOBID", "7"}, {"LSB_MCPU_HOSTS", "oak 4 ash"}}, "has no number of slots after 'ash'"},
       }) {
    EXPECT_THAT(refusal_of({.environment = job}), AllOf(StartsWith("exit 2: "), HasSubstr(reason)));
    EXPECT_EQ(find_cluster({.environment = job, .nnodes = NodeRange()}).description, "this machine alone");
  }
}

TEST_F(BatchJob, VariablesOfThisHostStayBehind) {
  const Environment job{{"PBS_JOBID", "7"},   {"PBS_NODEFILE", write("oak\n")}, {"PBS_NODENUM", "0"},
                        {"TMPDIR", "/tmp/7"}, {"CUDA_VISIBLE_DEVICES", "2"},    {"HOME_DATA", "/data"}};
  EXPECT_THAT(std::get<FanOut>(find_cluster({.environment = job}).start).environment,
              ElementsAre(Key("HOME_DATA"), Key("PBS_JOBID")));
}

}  // namespace
}  // namespace dlrun
