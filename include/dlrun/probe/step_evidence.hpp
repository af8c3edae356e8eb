// Collects evidence from the nodes of a Slurm job, through a short step that overlaps the job's own. Where a node has
// the plugin, that answers in the step's task; elsewhere the step's program, dlrun, does.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/probe/probe_client.hpp"

namespace dlrun {

inline constexpr const char* kQuestionVariable = "SLURM_DL_QUESTION";

struct JobNodes {
  std::string job_id;
  std::vector<std::string> hosts;
  std::string leader;  // Of a heterogeneous job, whose components srun knows only by their group.
  int group = 0;
};

struct StepQuestion {
  std::vector<JobNodes> jobs;  // Several for a heterogeneous job.
  Question question;
  Environment environment;
  std::string srun = "srun";
  std::vector<std::string> program = {"/bin/false"};
  int cancel = -1;  // The wait ends when this descriptor becomes readable.
};

struct StepAnswers {
  std::vector<JobEvidence> runs;  // Each with the silent hosts.
  std::vector<std::string> silent_hosts;
  std::string complaint;  // The first line from srun or a task that was no answer.
};

// Once one node has answered, the others have 4 s more.
StepAnswers ask_job_nodes(const StepQuestion& question);

// In a task of that step. `question` is the variable's value, and `host` Slurm's name for the node.
void answer_for_node(const std::string& question, const std::string& host);

}  // namespace dlrun
