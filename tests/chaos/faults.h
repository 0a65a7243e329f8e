#pragma once

#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "tests/chaos/stage.h"

namespace outbox::test {

struct Fault {
  std::string name;
  unsigned weight;
  // Breaks something, shows the checker that it did, and mends it.
  void (*strike)(Stage&);
};

const std::vector<Fault>& fault_kinds();

// Each kind once in random order, and then by weight, up to `count`.
std::vector<Fault> plan_faults(std::size_t count, std::mt19937& random);

}  // namespace outbox::test
