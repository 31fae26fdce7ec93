// What a built extension asks of the runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>

#define KERNVET_API [[gnu::visibility("default")]]
// The runtime names a place by its caller's address, so what calls it must lie in the user's function.
#define KERNVET_INLINE inline __attribute__((always_inline))

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

namespace kernvet {

enum class Format { Other, Half, BFloat16, Float, Double };

// Launches

struct Argument {
  const volatile void* pointer;  // null if it is no pointer
  size_t item;
};

// `names` has one word for each argument. The closure is copied.
KERNVET_API void prepare(const char* kernel, unsigned most_threads, const char* names,
                         std::initializer_list<Argument> arguments, void (*body)(const void*), const void* closure,
                         size_t closure_size);
// Launches what was prepared last.
KERNVET_API void launch(dim3 grid, dim3 block, size_t dynamic_shared = 0, const void* stream = nullptr);
KERNVET_API int allow_dynamic_shared(const void* kernel, int bytes);
KERNVET_API int last_error(bool clear);
KERNVET_API void reject(const char* call, const char* why);

// What a library does on the device. An operand that is not `on_device` may lie in the host's memory.
struct Operand {
  const void* start;
  size_t bytes;
  bool is_written, on_device;
};
KERNVET_API void perform(const char* name, std::initializer_list<Operand> operands, double ticks,
                         const std::function<void()>& routine);

// Memory

// Keeps a tensor's storage in place until `let_go`, and knows afterwards whether it is still there.
struct Loan {
  virtual ~Loan() = default;
  virtual void let_go() = 0;
  virtual bool stands() const = 0;
  bool is_argument = false;  // Python handed it over
};
KERNVET_API void lend(void* base, size_t bytes, size_t item, Format format, std::unique_ptr<Loan> loan);
KERNVET_API void end_of_call();
KERNVET_API void* allocate(size_t bytes);
KERNVET_API bool deallocate(void* base);

constexpr size_t MARGIN = 64 << 10;  // of nothing, on each side of a shared array
KERNVET_API int declare_shared(const volatile void* base, size_t bytes, size_t item, const char* name);
KERNVET_API extern char dynamic_shared[];

// Threads

// Lanes meet only in the same kind of operation.
enum class Meeting { Sync, Shuffle, Vote, Matrix, Converged };

struct Count {
  unsigned threads, agreeing;
};
KERNVET_API extern bool on_device;
KERNVET_API Count barrier(int line, bool predicate);
KERNVET_API void grid_barrier();
KERNVET_API int lane();
// Waits for the lanes of the mask, and returns those that came. `offered` then has what each brought.
KERNVET_API unsigned meet(Meeting kind, unsigned mask, uint64_t offer);
KERNVET_API uint64_t offered(int lane);
KERNVET_API uint64_t atomic_load(const volatile void* address, size_t bytes);
KERNVET_API void atomic_store(volatile void* address, size_t bytes, uint64_t bits, bool is_float_sum);
// The warp's product of an M x K and a K x N matrix. Each lane brings a 32nd of both, row by row, and
// gets a 32nd of the product: its elements at `places`.
KERNVET_API void multiply(int m, int n, int k, const double* a, const double* b, const int* places, double* product);
[[noreturn]] KERNVET_API void fault(const char* what);
[[noreturn]] KERNVET_API void not_emulated(const char* what);

// Numbers

enum class Rounding { Nearest, Zero, Down, Up };
KERNVET_API float widen(uint16_t bits, Format format) __attribute__((const));
KERNVET_API uint16_t narrow(double value, Format format, Rounding rounding = Rounding::Nearest) __attribute__((const));

// cuBLAS's product, of column-major matrices: C = alpha op(A) op(B) + beta C.
struct Matrix {
  const void* data;  // with `is_table`, the address of each batch's
  Format format;
  int64_t leading, stride = 0;
  bool is_transposed = false, is_table = false;
};
KERNVET_API bool gemm(const char* name, int m, int n, int k, double alpha, Matrix a, Matrix b, double beta, Matrix c,
                      int batches, bool tf32);

}  // namespace kernvet
