// Starters that number their processes: mpirun, torchrun and its imitators, and Kubernetes.
#include "checks.hpp"
#include "clusters/broadcast.hpp"
#include "clusters/detectors.hpp"

namespace dlrun::clusters {
namespace {

Rendezvous meeting_of(const ClusterQuery& query) { return std::get<Rendezvous>(find_cluster(query).start); }

std::string refusal_of(const ClusterQuery& query) {
  return error_of([&] { find_cluster(query); });
}

Environment with(Environment environment, const Environment& more) {
  for (const auto& [name, value] : more) environment[name] = value;
  return environment;
}

Environment open_mpi(int rank, int size, int local_size, int hosts) {
  return {{"OMPI_COMM_WORLD_RANK", std::to_string(rank)},
          {"OMPI_COMM_WORLD_SIZE", std::to_string(size)},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", std::to_string(local_size)},
          {"OMPI_MCA_orte_num_nodes", std::to_string(hosts)}};
}

Environment second_of_two() {
  return {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "5000"}};
}

TEST(HydraMapping, CountsOnlyTheHostsThatGotAProcess) {
  EXPECT_EQ(count_hosts_in_mapping("(vector,(0,1,2),(1,1,1))", 3), 2);
  EXPECT_EQ(count_hosts_in_mapping("(vector,(0,4,2))", 3), 2);
  EXPECT_EQ(count_hosts_in_mapping("(vector,(0,2,1))", 5), 2);
  EXPECT_EQ(count_hosts_in_mapping("(vector,(0,2,1),(0,1,1))", 3), 2);
  for (const char* bad : {"", "(vector,", "(vector,(0,2))", "(vector,(0,1,0))", "(vector,(0,x,1))"}) {
    EXPECT_EQ(count_hosts_in_mapping(bad, 2), std::nullopt) << bad;
  }
}

TEST(Mpirun, AProcessAloneOnItsHostIsOneRankIfOthersAreNot) {
  EXPECT_TRUE(meeting_of({.environment = open_mpi(2, 3, 1, 2)}).place.one_rank);
  EXPECT_FALSE(meeting_of({.environment = open_mpi(2, 3, 1, 3)}).place.one_rank);
}

TEST(Mpirun, RefusesFlagsThatContradictIt) {
  EXPECT_THAT(refusal_of({.environment = open_mpi(0, 2, 1, 2), .nnodes = NodeRange{3, 3}}),
              StartsWith("exit 2: --nnodes asks for 3 nodes, but Open MPI's mpirun runs on 2 hosts"));
  EXPECT_THAT(refusal_of({.environment = open_mpi(1, 2, 1, 2), .node_rank = 0}),
              StartsWith("exit 2: --node-rank=0 does not fit process 1"));
}

TEST(Mpirun, NumbersTheNodesOfAGivenEndpoint) {
  const Rendezvous rendezvous = meeting_of({.environment = open_mpi(1, 2, 1, 2), .rdzv_endpoint = "a:5000"});
  EXPECT_EQ(rendezvous.place.index, 1);
  EXPECT_EQ(rendezvous.endpoint.value_or(Endpoint()).port, 5000);
}

TEST(Mpirun, IsNotWhatSrunsPluginsSet) {
  EXPECT_FALSE(is_under_mpirun({{"PMI_FD", "5"}, {"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}));
  EXPECT_FALSE(is_under_mpirun({{"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "slurm.pmix.7.0"}}));
}

TEST(TorchrunVariables, CountNodesOnlyWhereTheFlagsSaySo) {
  EXPECT_TRUE(meeting_of({.environment = second_of_two()}).place.one_rank);
  EXPECT_FALSE(meeting_of({.environment = second_of_two(), .nproc_per_node = "4"}).place.one_rank);
  EXPECT_FALSE(meeting_of({.environment = second_of_two(), .nnodes = NodeRange{2, 2}}).place.one_rank);
}

TEST(TorchrunVariables, RefuseADoubledLauncherAndBadNumbers) {
  EXPECT_THAT(refusal_of({.environment = with(second_of_two(), {{"LOCAL_RANK", "1"}}), .nproc_per_node = "gpu"}),
              StartsWith("exit 2: this process is rank 1 of 2 already"));
  EXPECT_THAT(refusal_of({.environment = with(second_of_two(), {{"RANK", "2"}})}),
              AllOf(StartsWith("exit 2"), HasSubstr("RANK; expected a number from 0 to 1")));
  EXPECT_THAT(refusal_of({.environment = second_of_two(), .nnodes = NodeRange{3, 3}}), HasSubstr("WORLD_SIZE is 2"));
}

TEST(Kubernetes, NamesPodZero) {
  constexpr std::string_view kHosts = "# fit-12.no\n127.0.0.1\tlocalhost\n10.0.0.7\tfit-12.sub.ns.svc.local\tfit-12\n";
  EXPECT_EQ(name_first_pod("fit-12", 12, kHosts), "fit-0.sub.ns.svc.local");
  EXPECT_EQ(name_first_pod("fit-12.sub.ns.svc.local", 12, kHosts), "fit-0.sub.ns.svc.local");
  EXPECT_EQ(name_first_pod("fit-12", 2, kHosts), std::nullopt);
  EXPECT_EQ(name_first_pod("fit-1", 1, kHosts), std::nullopt);
}

TEST(Kubernetes, RefusesAnIndexPastTheLastNode) {
  EXPECT_THAT(refusal_of({.environment = {{"JOB_COMPLETION_INDEX", "2"}}, .nnodes = NodeRange{2, 2}}),
              StartsWith("exit 2: JOB_COMPLETION_INDEX=2 is outside a job of 2 nodes"));
}

}  // namespace
}  // namespace dlrun::clusters
