#pragma once

#include <cstdint>
#include <random>
#include <string>

// Changing bytes at random seldom gives a well-formed file with an odd number in it. Half the mutations are these.
namespace fusee::test {

using Dice = std::minstd_rand;

/// Each FORMAT_mutator.cpp defines it.
std::string mutated(std::string file, Dice& dice);

/// Small, or next to a power of two.
int64_t awkward_integer(Dice& dice);

}  // namespace fusee::test
