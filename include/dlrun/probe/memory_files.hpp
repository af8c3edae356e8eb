// Makes the two files in memory through which the probe reaches a rank and leaves its last words. Nothing is written
// to a disk, so nothing can stall or has to be cleaned up.
#pragma once

#include <string_view>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {

inline constexpr const char* kJournalName = "dlrun-journal";

// These give an empty descriptor if the system refuses. Programs that we execute inherit the descriptors.
FileDescriptor make_probe_archive();
FileDescriptor make_journal();

// With this process as their holder.
ProbeFiles describe_probe_files(int archive, int journal);

}  // namespace dlrun
