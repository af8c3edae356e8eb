// Saves a batch job's output from its requeue. Unless the job has --open-mode=append, which cannot be added later,
// Slurm empties the file when the next allocation starts. So a copy follows the file, and is put back in front of it.
//
// All of these block, so the main process calls them before its loop starts, or on a FileThread.
#pragma once

#include <string>

namespace dlrun {

// Puts the output of earlier allocations back. Says so if it cannot, and then sets the copy aside.
void restore_output(const std::string& path, const std::string& job_id);

// Adds what is new to the copy, and never shortens it. Throws if it cannot.
void keep_output(const std::string& path, const std::string& job_id);

// After a pre-emption with a grace time, Slurm 24.11 runs a job once more when it has ended. So this makes the copy
// outlast the next call of remove_kept_output.
void keep_output_past_the_end(const std::string& path, const std::string& job_id);

void remove_kept_output(const std::string& path, const std::string& job_id);

}  // namespace dlrun
