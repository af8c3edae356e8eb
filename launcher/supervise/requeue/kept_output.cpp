#include "supervise/requeue/kept_output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr off_t kChunkSize = 1 << 20;

std::string kept_path(const std::string& path, const std::string& job_id) {
  return fmt::format("{}.{}.kept", path, job_id);
}

std::string mark_path(const std::string& path, const std::string& job_id) {
  return kept_path(path, job_id) + ".preempted";
}

class OutputFile {
 public:
  OutputFile(std::string path, int flags)
      : path_(std::move(path)), file_(::open(path_.c_str(), flags | O_CLOEXEC, 0600)) {
    if (!file_) throw system_failure("open " + quote(path_));
  }

  off_t size() const { return ::lseek(file_.get(), 0, SEEK_END); }

  void resize(off_t size) const {
    if (::ftruncate(file_.get(), size) != 0) throw system_failure("write " + quote(path_));
  }

  std::string read(off_t from, off_t end) const {
    std::string bytes(std::min(end - from, kChunkSize), '\0');
    const ssize_t count = ::pread(file_.get(), bytes.data(), bytes.size(), from);
    if (count < 0) throw system_failure("read " + quote(path_));
    bytes.resize(count);
    return bytes;
  }

  // Writes the bytes that `source` has between `from` and `end`, starting at `to`.
  void copy(const OutputFile& source, off_t from, off_t end, off_t to) const {
    ::lseek(file_.get(), to, SEEK_SET);
    for (std::string bytes; from < end && !(bytes = source.read(from, end)).empty(); from += std::ssize(bytes)) {
      if (!write_all(file_.get(), bytes)) throw system_failure("write " + quote(path_));
    }
  }

 private:
  std::string path_;
  FileDescriptor file_;
};

}  // namespace

void restore_output(const std::string& path, const std::string& job_id) {
  const std::string copy_path = kept_path(path, job_id);
  if (::access(copy_path.c_str(), F_OK) != 0) return;
  try {
    const OutputFile copy(copy_path, O_RDWR);
    const OutputFile output(path, O_RDWR);
    const off_t earlier = copy.size();
    const off_t tail = std::max<off_t>(earlier - kChunkSize, 0);
    if (copy.read(tail, earlier) == output.read(tail, earlier)) return;  // It has not been emptied since.
    const off_t own = output.size();
    copy.copy(output, 0, own, earlier);
    output.resize(earlier + own);  // First, so that what the job writes meanwhile lands behind it all.
    output.copy(copy, 0, earlier + own, 0);
  } catch (const Error& error) {
    const std::string aside = fmt::format("{}.{}", copy_path, std::time(nullptr));
    const bool is_aside = ::rename(copy_path.c_str(), aside.c_str()) == 0;
    say(fmt::format("{}; the job's earlier output is in {}", error.what(), quote(is_aside ? aside : copy_path)));
  }
}

void keep_output(const std::string& path, const std::string& job_id) {
  const OutputFile output(path, O_RDONLY);
  const OutputFile copy(kept_path(path, job_id), O_WRONLY | O_CREAT);
  copy.copy(output, copy.size(), output.size(), copy.size());
}

void keep_output_past_the_end(const std::string& path, const std::string& job_id) {
  const OutputFile mark(mark_path(path, job_id), O_WRONLY | O_CREAT);
}

void remove_kept_output(const std::string& path, const std::string& job_id) {
  if (::unlink(mark_path(path, job_id).c_str()) != 0) ::unlink(kept_path(path, job_id).c_str());
}

}  // namespace dlrun
