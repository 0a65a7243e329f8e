#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <sstream>

namespace outbox::test {
namespace {

Descriptor capture_file() {
  Descriptor file(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create"));
  checked(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
  return file;
}

std::string captured(const Descriptor& file) { return read_file("/proc/self/fd/" + std::to_string(file.get())); }

// No name may appear twice: getenv() would take the first entry, and a shell the last.
Strings environment(Strings overrides) {
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const bool overridden = std::ranges::any_of(overrides, [&](const auto& other) { return other.starts_with(name); });
    if (!overridden && !text.starts_with("OUTBOX_RELAY_") && !text.starts_with("PG") && !text.starts_with("OTEL_"))
      overrides.emplace_back(text);
  }
  return overrides;
}

std::vector<char*> pointers(Strings& strings) {
  std::vector<char*> result;
  for (std::string& text : strings) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

// A numeric line of /proc/PID/status, if the process has it.
std::optional<long> status_field(const std::string& pid, const std::string& name) {
  const std::string status = read_file("/proc/" + pid + "/status");
  const std::string label = "\n" + name + ":";
  const auto at = status.find(label);
  if (at == std::string::npos) return std::nullopt;
  return std::stol(status.substr(at + label.size()));
}

std::string tail(const std::string& text) { return text.substr(text.size() - std::min(text.size(), size_t{8000})); }

}  // namespace

Strings lines(const std::string& text) {
  Strings result;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) result.push_back(line);
  return result;
}

std::string after_last(const std::string& label, const std::string& text) {
  const auto at = text.rfind(label);
  if (at == std::string::npos) throw std::runtime_error("no '" + label + "' in:\n" + text);
  return lines(text.substr(at + label.size())).at(0);
}

std::string lsn_after(const std::string& label, const std::string& text) {
  const std::string rest = after_last(label, text);
  return rest.substr(0, rest.find_first_not_of("0123456789ABCDEF/"));
}

Strings shell_words(const std::string& text) {
  return lines(Process({"sh", "-c", "printf '%s\\n' " + text}).wait().out);
}

Strings suggested_words(const std::string& text) {
  std::string kept = text;
  for (const std::string withheld :
       {R"( --postgres "${same_postgres:?}")", R"( --amqp "${same_amqp:?}")", R"( --header "${same_header:?}")",
        R"( --http-url "${same_http_url:?}")", R"( --stream-url "${same_stream_url:?}")"}) {
    for (auto at = kept.find(withheld); at != std::string::npos; at = kept.find(withheld))
      kept.erase(at, withheld.size());
  }
  return shell_words(kept);
}

Process::Process(Strings command, const Strings& env)
    : command_(std::move(command)), out_(capture_file()), err_(capture_file()) {
  Strings variables = environment(env);
  const auto argv = pointers(command_);
  const auto envp = pointers(variables);
  pid_ = checked(fork(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int number : {SIGINT, SIGQUIT, SIGPIPE}) std::signal(number, SIG_DFL);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(out_.get(), STDOUT_FILENO);
  dup2(err_.get(), STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  execvpe(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  if (!running()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Process::running() {
  int raw = 0;
  if (!status_ && waitpid(pid_, &raw, WNOHANG) == pid_) {
    status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  }
  return !status_;
}

Outcome Process::wait(Duration timeout) {
  wait_until(command_[0] + " exits", [this] { return !running(); }, timeout);
  return {*status_, out(), err()};
}

Outcome Process::stop() {
  signal(SIGTERM);
  return wait();
}

void Process::signal(int number) {
  if (running()) checked(kill(pid_, number), "kill");
}

void Process::signal_with_children(int number) {
  if (!running()) return;
  signal(SIGSTOP);  // so that it neither starts nor reaps a child meanwhile
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name[0]) != 0 && status_field(name, "PPid") == pid_) kill(std::stoi(name), number);
  }
  signal(number);
  if (number != SIGSTOP) signal(SIGCONT);
}

std::string Process::out() const { return captured(out_); }

std::string Process::err() const { return captured(err_); }

std::size_t Process::count_logged(const std::string& text) const {
  const std::string log = err();
  std::size_t count = 0;
  for (auto at = log.find(text); at != std::string::npos; at = log.find(text, at + text.size())) ++count;
  return count;
}

void Process::wait_for_log(const std::string& text, std::size_t times) {
  wait_until("the log has '" + text + "'", [&] { return !running() || count_logged(text) >= times; });
  if (count_logged(text) < times) throw std::runtime_error(command_[0] + " exited without logging '" + text + "'");
}

std::size_t Process::peak_rss_bytes() const {
  // Not wait4's figure, which includes the memory of the parent at the time of the fork.
  return static_cast<std::size_t>(status_field(std::to_string(pid_), "VmHWM").value()) * 1024;
}

std::string Process::report() {
  std::string text = "$";
  for (const std::string& word : command_) text += " " + word;
  text += running() ? "  (running)\n" : "  (exit " + std::to_string(*status_) + ")\n";
  return text + tail(out()) + tail(err());
}

}  // namespace outbox::test
