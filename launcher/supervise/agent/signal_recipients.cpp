#include "supervise/agent/signal_recipients.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <span>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

bool is_shell_name(std::string_view name) {
  return has_word({"sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "csh", "tcsh"}, name);
}

bool is_shell(const ProcessInfo& process) {
  const bool needs_name = process.executable.empty() || process.executable == "busybox";
  return is_shell_name(needs_name ? base_name(process.command[0]) : process.executable);
}

bool is_interpreter(std::string_view word) {
  const std::string_view name = base_name(word);
  return is_shell_name(name) || name == "perl" || name.substr(0, name.find_first_of("0123456789")) == "python";
}

// Nobody writes a handler for SIGVTALRM alone. Go's runtime catches every signal, and so does bash for an EXIT trap.
bool catches_everything(const ProcessInfo& process) { return process.catches(SIGVTALRM) && process.catches(SIGXCPU); }

// As in `read`. A shell that is between two commands has no child either, so this looks for one again.
bool waits_in_builtin(const ProcessInfo& shell) { return shell.is_asleep && !ProcessTree().has_children(shell.pid); }

// As in `conda run python train.py` or `timeout 1h ./train.py`, whose script may have been given an interpreter.
bool ends_with_command_of(const ProcessInfo& outer, const ProcessInfo& inner) {
  const std::span words(inner.command);
  if (ends_with_words(outer.command, words)) return true;
  // A forked data loader has the program's own command line.
  const bool is_same_script = is_interpreter(outer.command[0]) && outer.command.size() == words.size();
  return is_interpreter(words[0]) && !is_same_script && ends_with_words(outer.command, words.subspan(1));
}

// For a wrapper that has not started its program yet, where nothing better is known.
bool looks_like_wrapper(const ProcessInfo& process) {
  const auto arguments = std::span(process.command).subspan(1);
  const std::size_t verb = is_interpreter(process.command[0]) ? 1 : 0;
  return std::ranges::any_of(arguments, is_interpreter) ||
         (arguments.size() > verb + 1 && (arguments[verb] == "run" || arguments[verb] == "exec"));
}

// What the search has found at and below one process.
struct Branch {
  std::vector<pid_t> handlers;  // They get the signal.
  std::vector<pid_t> savers;    // The programs with a handler, also those to which a trap passes the signal.
  std::vector<pid_t> awaited;   // The programs with none that a wrapper waits for, but not a pipeline's readers.
  std::vector<pid_t> all;       // Every wrapper and program, but no child of a program.
};

void append(std::vector<pid_t>& pids, const std::vector<pid_t>& more) {
  pids.insert(pids.end(), more.begin(), more.end());
}

void append(Branch& branch, const Branch& more) {
  append(branch.handlers, more.handlers);
  append(branch.savers, more.savers);
  append(branch.awaited, more.awaited);
  append(branch.all, more.all);
}

class Search {
 public:
  Search(const ProcessTree& tree, int signal, bool to_stop) : tree_(tree), signal_(signal), to_stop_(to_stop) {}

  Branch at(const ProcessInfo& process, bool starts_container = false) const {
    const auto children = tree_.children(process.pid);
    if (is_shell(process)) return at_shell(process, children);
    Branch branch{.all = {process.pid}};
    if (starts_container && catches_everything(process)) {  // The container's init.
      for (const auto& child : children) append(branch, at(child));
    } else {
      look_inside(process, children, branch);
    }
    if (branch.all.size() > 1) return branch;
    if (!handles(process)) {
      branch.awaited = {process.pid};
    } else if (to_stop_ || !catches_everything(process) || !looks_like_wrapper(process)) {
      branch.handlers = branch.savers = {process.pid};
    }
    return branch;
  }

 private:
  bool handles(const ProcessInfo& program) const {
    return program.catches(signal_) || program.blocks(signal_) || program.waits_for_signals;
  }

  // Python and the shells catch SIGINT unasked, so that counts only together with SIGTERM.
  bool has_own_handler(const ProcessInfo& process) const {
    return process.catches(signal_) && (signal_ != SIGINT || process.catches(SIGTERM));
  }

  bool leads_to_command_of(const ProcessInfo& wrapper, const ProcessInfo& process) const {
    const auto leads_there = [&](const ProcessInfo& child) { return leads_to_command_of(wrapper, child); };
    return ends_with_command_of(wrapper, process) || std::ranges::any_of(tree_.children(process.pid), leads_there);
  }

  // Adds nothing to the branch unless the process is a wrapper.
  void look_inside(const ProcessInfo& process, const std::vector<ProcessInfo>& children, Branch& branch) const {
    // A script that has a handler wants the signal, whatever it has started.
    if (children.empty() || (is_interpreter(process.command[0]) && has_own_handler(process))) return;
    const std::string root = read_root_mount(process.pid);
    std::vector<const ProcessInfo*> named;
    for (const auto& child : children) {
      if (const std::string inner = read_root_mount(child.pid); !inner.empty() && inner != root) {
        append(branch, at(child, /*starts_container=*/true));
        return;
      }
      if (leads_to_command_of(process, child)) named.push_back(&child);
    }
    // One that starts its command several times is a launcher, which knows best how to signal them.
    if (named.size() == 1) append(branch, at(*named[0]));
    if (!named.empty() || children.size() > 1 || children[0].command == process.command) return;

    // The command has gone from sight, as after a script's `exec`, or the wrapper is a small script in Python.
    const bool only_waits = process.threads == 1 && !has_own_handler(process);
    if (!only_waits && (!looks_like_wrapper(process) || is_interpreter(process.command[0]))) return;
    if (is_shell(children[0]) ? looks_like_wrapper(process) || !at(children[0]).handlers.empty()
                              : has_own_handler(children[0])) {
      append(branch, at(children[0]));
    }
  }

  // A script's `&` makes a command ignore SIGQUIT and read from /dev/null. The first is the surer sign, unless the
  // command has changed it or has inherited it from us, which only a rank in our own session does.
  bool is_in_background(const ProcessInfo& command) const {
    if (!command.catches(SIGQUIT) && !command.ignores(SIGQUIT)) return false;
    // bash always ignores SIGQUIT. In the background it ignores SIGINT too.
    if (command.executable == "bash") return command.ignores(SIGINT) && command.input == "/dev/null";
    const bool is_inherited = we_ignore_quit_ && ::getsid(command.pid) == ::getsid(0);
    return (command.ignores(SIGQUIT) && !is_inherited) || command.input == "/dev/null";
  }

  Branch at_shell(const ProcessInfo& shell, const std::vector<ProcessInfo>& commands) const {
    Branch foreground;
    Branch background;
    Branch readers;  // Such as tee, which must go on until the program has finished.
    for (const auto& command : commands) {
      const bool is_reader = command.input.starts_with("pipe:") && command.input != shell.input;
      Branch& unless_in_background = is_reader ? readers : foreground;
      append(is_in_background(command) ? background : unless_in_background, at(command));
    }
    // The program may be the reader, as in `cat data | python train.py`.
    if (foreground.handlers.empty() && !readers.handlers.empty()) std::swap(foreground, readers);

    Branch branch = foreground;
    branch.all.insert(branch.all.begin(), shell.pid);
    append(branch.all, readers.all);
    append(branch.all, background.all);
    // An EXIT trap hides whether there is one for this signal too. Without one, the signal would end the script.
    const bool may_be_exit_trap = catches_everything(shell);
    if (!foreground.handlers.empty()) {
      // A trap runs only when the command has ended. After SIGINT, bash goes on only if the command has survived it.
      if (shell.catches(signal_) && (signal_ == SIGINT ? shell.executable == "bash" : !may_be_exit_trap)) {
        branch.handlers.push_back(shell.pid);
      }
      return branch;
    }
    const bool is_only_candidate = commands.empty() ? may_be_exit_trap && waits_in_builtin(shell)
                                                    : !background.all.empty() && background.handlers.empty();
    const bool traps = has_own_handler(shell) && (!may_be_exit_trap || is_only_candidate);
    branch.savers = background.savers;
    branch.handlers = traps ? std::vector{shell.pid} : background.handlers;
    // The command may be the program itself, or stand between the shell and its trap.
    if (to_stop_ && !branch.handlers.empty()) append(branch.handlers, foreground.awaited);
    return branch;
  }

  const ProcessTree& tree_;
  int signal_;
  bool to_stop_;
  bool we_ignore_quit_ = read_process(::getpid()).ignores(SIGQUIT);
};

}  // namespace

bool is_tool(pid_t rank, const std::vector<std::string>& program) {
  const std::vector<std::string> command = read_process(rank).command;
  if (!ends_with_words(command, program)) return false;
  // The kernel puts a script's interpreter before it, perhaps with one flag.
  const std::size_t added = command.size() - program.size();
  return !is_interpreter(command[0]) || added > 2 || (added == 2 && !command[1].starts_with('-'));
}

std::vector<pid_t> find_programs_under_tool(const ProcessTree& tree, pid_t rank,
                                            const std::vector<std::string>& program) {
  const ProcessInfo tool = read_process(rank);
  std::vector<pid_t> found;
  const std::function<void(pid_t, bool)> search = [&](pid_t parent, bool by_command) {
    for (const ProcessInfo& child : tree.children(parent)) {
      const bool is_program = by_command ? ends_with_command_of(tool, child) && !ends_with_words(child.command, program)
                                         : is_interpreter(child.command[0]) && child.command != tool.command;
      if (is_program) {
        found.push_back(child.pid);
      } else {
        search(child.pid, by_command);
      }
    }
  };
  search(rank, /*by_command=*/true);
  if (found.empty()) search(rank, /*by_command=*/false);  // A script may have executed another command.
  return found;
}

Recipients find_recipients(const ProcessTree& tree, pid_t rank, int signal, bool to_stop) {
  const ProcessInfo process = read_process(rank);
  if (process.command.empty()) return {.to_signal = {rank}};
  const Branch found = Search(tree, signal, to_stop).at(process);
  if (!found.handlers.empty()) return {found.handlers, found.savers};
  if (to_stop) return {found.all, found.awaited};
  const bool is_wrapper = found.all.size() > 1 || is_shell(process) || looks_like_wrapper(process);
  return is_wrapper ? Recipients() : Recipients{.to_signal = {rank}};
}

}  // namespace dlrun
