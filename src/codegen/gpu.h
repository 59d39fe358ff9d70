// The instructions that only a GPU has. An emitter for a GPU builds the code of one thread.
#pragma once

#include <array>

#include "codegen/emitter.h"

namespace fusee::codegen {

inline constexpr int kWarp = 32;

/// The thread's place in its block, and the block's in the grid, as i64.
Val thread_index(Emitter& e);
Val block_index(Emitter& e);

/// Like Emitter::branch, for a fallback that seldom runs. Its loops stay rolled, since unrolling them would take most
/// of the time to assemble the kernel, and its registers.
Vals branch_with_fallback(Val is_usual, const std::function<Vals()>& usual, const std::function<Vals()>& fallback);

/// Waits for all the threads of the block, each of which must reach this call. Afterwards they see each other's writes.
void barrier(Emitter& e);
/// The scalar x of the thread whose index differs in `bits`, which are below kWarp. The whole warp must take part.
Val shuffle_xor(Val x, int bits);
/// The scalar x of one thread of the warp, in all of them.
Val shuffle_from(Val x, int thread);

/// A new array in the block's shared memory, aligned to 16 bytes.
Ptr shared_array(Emitter& e, int64_t bytes);
/// The block's scratch of `bytes`, where plan/abi.h puts it.
Ptr block_scratch(Val bytes);
/// Sets what Emitter::scratch() gives this thread.
void use_as_scratch(Ptr start);

/// From now on the thread reports faults only where `condition` holds. An empty Val is true.
void report_faults_if(Emitter& e, Val condition);

/// Starts to copy 16 aligned bytes from global to shared memory, by `cp.async`. Where `is_read` is false, it
/// reads nothing and writes zeros.
void copy_async(Ptr to, Ptr from, Val is_read);
/// The thread's copies since the last call become one group, which may be empty.
void end_group_of_copies(Emitter& e);
/// Waits for all but the thread's latest `pending` groups. Other threads see the bytes after the next barrier.
void wait_for_copies(Emitter& e, int pending);

/// Four matrices of 8 x 8 halves from shared memory, by `ldmatrix`. Thread t of the warp gives the address of row t % 8
/// of matrix t / 8. It gets, of each matrix or its transpose, the i32 with elements 2 * (t % 4) and the next of row t
/// / 4.
std::array<Val, 4> load_matrices(Ptr row, bool transposes);

/// `mma.sync.m16n8k16`: the warp's 16 x 8 sums of f32, plus the product of its 16 x 16 and 16 x 8 halves of `dtype`.
std::array<Val, 4> multiply_fragments(DType dtype, const std::array<Val, 4>& left, const std::array<Val, 2>& right,
                                      const std::array<Val, 4>& sums);

/// Call last, before assemble(). It fixes the size of the kernel's blocks, and its parameters.
void end_gpu_kernel(Emitter& e, int threads);

}  // namespace fusee::codegen
