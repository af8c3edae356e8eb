#include "spank/node/error_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun::spank {

void note_error_file(TaskRecord& record) {
  struct stat status {};
  record.has_error_file = ::fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
                          ::readlink("/proc/self/fd/2", record.error_file.data(), record.error_file.size() - 1) > 0;
}

bool append_to_error_file(const TaskRecord& record, std::string_view line) {
  const FileDescriptor file(::open(record.error_file.data(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK));
  return file && write_all(file.get(), line);
}

}  // namespace dlrun::spank
