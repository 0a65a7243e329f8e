#pragma once

#include <optional>
#include <string>
#include <vector>

namespace outbox::bench {

struct Target {
  std::optional<double> at_least;
  std::optional<double> at_most;
};

/// Gathers one value a round for each measure, and reports their medians and ranges.
class Report {
 public:
  void add(const std::string& measure, const std::string& unit, double value, Target target = {});

  [[nodiscard]] std::string markdown() const;
  /// An SVG bar chart of the measures that have this unit.
  [[nodiscard]] std::string chart(const std::string& title, const std::string& unit) const;

 private:
  struct Measure {
    std::string name;
    std::string unit;
    Target target;
    std::vector<double> values;  ///< Sorted.

    [[nodiscard]] double median() const { return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2; }
    [[nodiscard]] std::string verdict() const;
  };

  std::vector<Measure> measures_;
};

}  // namespace outbox::bench
