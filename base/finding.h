#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace outbox {

/// The result of one check of the set-up.
struct Finding {
  enum class Status { ok, warning, failed };

  std::string check;
  Status status = Status::ok;
  std::string cause;  ///< Or, if it is ok, what was found.
  std::string fix;
  Fault fault = Fault::config;
};

using Findings = std::vector<Finding>;

/// Turns failures into warnings.
inline void soften(std::span<Finding> findings) {
  for (auto& finding : findings) {
    if (finding.status == Finding::Status::failed) finding.status = Finding::Status::warning;
  }
}

/// Adds the finding of `test`, which describes what it found or throws Error. True if it passed.
template <typename Test>
bool examine(Findings& findings, const std::string& check, const Test& test,
             Finding::Status if_not = Finding::Status::failed) {
  try {
    findings.push_back({check, Finding::Status::ok, test()});
    return true;
  } catch (const Error& error) {
    findings.push_back({check, if_not, error.cause(), error.remedy().empty() ? "see the server's log" : error.remedy(),
                        error.fault()});
    return false;
  }
}

}  // namespace outbox
