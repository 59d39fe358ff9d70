// Times kernels on the CPU, with the caches in the state in which the model would leave them.
#pragma once

#include "tune/device.h"

namespace fusee::cpu {

/// Where a model's weights are when a kernel reaches them.
enum class Residence : uint8_t { kCoreCache, kLastCache, kMemory };

Residence residence_of(const Schedule& schedule, std::span<const int64_t> sizes, int threads);

/// Implements Device::timer_for. The sizes and inputs must outlive the timer.
std::unique_ptr<tune::Timer> make_timer(const Schedule& schedule, std::span<const int64_t> sizes,
                                        std::span<const void* const> inputs, Threads threads);

}  // namespace fusee::cpu
