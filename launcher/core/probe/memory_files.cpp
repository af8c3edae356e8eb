#include "dlrun/probe/memory_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

namespace dlrun {
namespace {

struct PythonFile {
  std::string_view name;
  std::string_view text;
};

constexpr std::array kPythonFiles{
#include "python/probe.inc"
};

std::string little_endian(std::size_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
  return text;
}

// A zip archive, which Python can import from. The files are stored as they are, and Python checks no CRC.
std::string zip_python_files() {
  std::string files;
  std::string directory;
  for (const auto& [name, text] : kPythonFiles) {
    // The version that is needed; no flags, method, time, date or CRC; both sizes; the name's size; no extra field.
    const std::string fields = little_endian(10, 2) + std::string(12, '\0') + little_endian(text.size(), 4) +
                               little_endian(text.size(), 4) + little_endian(name.size(), 4);
    directory.append("PK\1\2").append(little_endian(10, 2)).append(fields).append(10, '\0');
    directory.append(little_endian(files.size(), 4)).append(name);
    files.append("PK\3\4").append(fields).append(name).append(text);
  }
  const std::string count = little_endian(kPythonFiles.size(), 2);
  return files + directory + "PK\5\6" + std::string(4, '\0') + count + count + little_endian(directory.size(), 4) +
         little_endian(files.size(), 4) + std::string(2, '\0');
}

FileDescriptor make_memory_file(const char* name) {
  const FileDescriptor file(::memfd_create(name, MFD_CLOEXEC));
  if (!file || ::fcntl(file.get(), F_SETFL, O_APPEND) != 0) return {};
  return FileDescriptor(::fcntl(file.get(), F_DUPFD, kFirstProbeDescriptor));
}

}  // namespace

FileDescriptor make_probe_archive() {
  FileDescriptor file = make_memory_file("dlrun-probe");
  return file && write_all(file.get(), zip_python_files()) ? std::move(file) : FileDescriptor();
}

FileDescriptor make_journal() { return make_memory_file(kJournalName); }

ProbeFiles describe_probe_files(int archive, int journal) {
  struct stat status {};
  if (::fstat(journal, &status) != 0) journal = -1;
  return {::getpid(), archive, journal, status.st_ino};
}

}  // namespace dlrun
