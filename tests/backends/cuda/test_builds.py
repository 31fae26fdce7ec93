"""Which sources build, and whose fault it is when one does not. Few of these include torch, so they are quick."""

import ctypes
from contextlib import nullcontext

import pytest

from kernvet.backends import backend, toolchains
from kernvet.backends.cuda import extensions
from kernvet.backends.cuda.blame import BuildError
from kernvet.core.aborts import Abort, NotEmulated
from kernvet.core.case import Emulation

needs_nvcc = pytest.mark.skipif(toolchains.nvcc() is None, reason="needs nvcc")
ANSWER = """
extern "C" int answer() {
  int *out, got;
  cudaMalloc(&out, sizeof got);
  %s;
  cudaMemcpy(&got, out, sizeof got, cudaMemcpyDeviceToHost);
  return got;
}"""


@pytest.fixture
def build(load_inline, monkeypatch):
    monkeypatch.setattr(extensions, "_loaded", {})
    yield lambda source, main="", **more: load_inline(
        "plain", main, source, is_python_module=False, no_implicit_headers=True, **more
    )
    Abort.recent.clear()


@pytest.fixture
def without_nvcc(monkeypatch):
    monkeypatch.setattr(toolchains, "nvcc", lambda: None)


def test_the_ways_in_which_kernels_are_written(build):
    source = """
    #include <utility>
    #define LAUNCH(kernel, ...) kernel \\
        <<<1, 1>>>(__VA_ARGS__)
    struct Pair { int a, b; };
    extern __shared__ int everywhere[];
    // __global__ void commented(<<<
    static const char* text = "__shared__ <<<;";
    template <int N, class... More> static __global__ void __launch_bounds__(N * (1 + 1), 2)
    pack(int* __restrict__ const out, std::pair<int, int>, More... more) { *out = (N + ... + more); }
    extern "C" __global__ void defaults(int out[], Pair pair, float = 0, unsigned int = 1, int last = (1, 2));
    extern "C" __global__ void defaults(int out[], Pair pair, float, unsigned int, int last) {
      __shared__ union { int whole; char bytes[4]; } both;
      volatile __shared__ alignas(16) int one[1 > 0 ? 1 : 2], two;
      auto copy = [=] { two = last; };
      asm volatile("" ::: "memory");
      copy(), both.whole = pair.b, one[0] = FLAG, everywhere[0] = 1'000;
      *out += both.bytes[0] + one[0] + two + everywhere[0];
    }"""
    launches = "LAUNCH((pack<1, int, char>), out, {}, 2, 3); defaults<<< 1, dim3{1}, 8 >> 1 >>>(out, {0, 20})"
    built = build(source + ANSWER % launches, extra_cuda_cflags=["-O3 -D", "FLAG=300"])
    assert ctypes.CDLL(built).answer() == 6 + 20 + 300 + 2 + 1000


def test_files_with_a_mark_windows_lines_and_an_accented_folder(load, tmp_path):
    (folder := tmp_path / "mes noyaux é").mkdir()
    (folder / "k.cuh").write_bytes(b"\xef\xbb\xbf// \xe9\r\n__global__ void k(int* out) {\r\n  *out = 7;\r\n}\r\n")
    (folder / "k.cu").write_text('\ufeff#include "k.cuh"\n' + ANSWER % "k<<<1, 1>>>(out)", newline="\r\n")
    assert ctypes.CDLL(load("files", [folder / "k.cu"], is_python_module=False)).answer() == 7


FAULTY = {
    "this is not C++": "cuda.cu:1",
    "__global__ void k(int* x) {\n  x[threadIdx.x] = undeclared;\n}": "cuda.cu:2:",
    "__global__ void k(int w) {\n  int w = 1;\n}": "shadows a parameter",
    "__global__ void k(int n) {\n  float own[n];\n}": "variable length array",
    "__global__ void k(int n) {\n  __shared__ float part[n];\n}": "cuda.cu:2:",
    "__global__ void k() {\n  __shared__ float part[warpSize];\n}": "cuda.cu:2:",
    "__global__ void k(int n) {}\nvoid f() { k<<<1, 1>>>(); }": "too few arguments",
    "template <class T> __global__ void k() { extern __shared__ T s[]; }\nauto a = k<int>, b = k<float>;": "conflict",
    "void f() { C10_CUDA_KERNEL_LAUNCH_CHECK(); }": "was not declared",
    '#include "absent.h"': "No such file",
}
LACKING = {
    "#include <cutlass/gemm/device/gemm.h>": "cutlass/gemm/device/gemm.h is not emulated",
    "#include <cudnn.h>\ncudnnHandle_t handle;": "cudnnHandle_t is not emulated (cuda.cu:2)",
    "__global__ void k(int n) { if (n) goto end; int i = n; end:; }": "may be their lack",
    "int f(cudaDeviceProp p) { return p.pciBusID; }": "pciBusID",
    "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\nauto f = cg::this_cluster;": "this_cluster",
    "#include <cooperative_groups.h>\nusing namespace cooperative_groups;\nauto f = this_cluster;": "this_cluster",
    'extern "C" int cuInit(int);\nint f() { return cuInit(0); }': "cuInit",
}


@pytest.mark.parametrize("source", FAULTY)
def test_without_nvcc_a_source_is_blamed_where_our_headers_cannot_be(build, without_nvcc, source):
    with pytest.raises(BuildError, match=FAULTY[source]) as raised:
        build(source)
    assert not backend.is_refusal(raised.value)


@pytest.mark.parametrize("source", LACKING)
def test_what_is_not_emulated_is_named(build, without_nvcc, source):
    with pytest.raises(NotEmulated) as raised:
        build(source)
    assert LACKING[source] in str(raised.value)


SUSPECT = {
    "namespace { float f(float a) { return a; } }\n__global__ void k(float* x) { *x = f(1); }": "k calls f, which",
    "template <class F> __global__ void k(F f) {}\nvoid g() { k<<<1, 1>>>([] __device__() {}); }": "g has a __device__",
    "static float scale = 2;\n__global__ void k(float* x) { *x = (*x * scale); }": "k uses scale, which",
    "int n, *at;\n__device__ int f() { return n; }": "f uses n, which",
    "const float taps[2] = {1, 2};\n__global__ void k(float* x) { *x = taps[threadIdx.x]; }": "k uses taps, which",
    "__constant__ float a[9000];\n__constant__ float b[9000];": "take 72000 bytes",
    "template <class T> __global__ void k(T* x) { __shared__ T a[4096], b[4096]; *x = a[1] + b[1]; }\n"
    "auto one = k<float>;\nauto other = k<double>;": "take 65536 bytes",
}


@pytest.mark.parametrize("source", SUSPECT)
def test_without_nvcc_what_it_may_reject_does_not_run(build, without_nvcc, source):
    with pytest.raises(NotEmulated, match=SUSPECT[source]):
        build(source)


def test_what_only_looks_as_if_nvcc_would_reject_it(build, without_nvcc):
    source = """
    #define BOTH __host__ __device__
    __device__ int declared(int);
    int declared(int a) { return a; }
    constexpr int folded(int a) { return a; }
    BOTH int both(int a) { return a; }
    int size() { return 0; }
    struct Tile { __device__ int size() const { return warpSize; } };
    __constant__ float table[16384];
    __device__ int counter;
    const int ONE = 1;
    typedef struct { int a; } Pair, *Pairs;
    int *out, i, rows, x;
    __global__ void k(int* out) {
      __shared__ int all[12288];
      int first = ONE + counter + sizeof(Pair) + sizeof(Pairs) + threadIdx.x, rows = table[0];
      for (int i = 0; i < rows; i++) first++;
      auto own = [] __device__(int a) { return a; };
      all[0] = declared(1) + folded(2) + both(3) + own(4) + Tile().size();
      *out = all[0];
    }"""
    assert ctypes.CDLL(build(source + ANSWER % "k<<<1, 1>>>(out)")).answer() == 42


@needs_nvcc
def test_nvcc_settles_a_suspicion(build):
    source = "int one() { return 1; }\n__global__ void k(int* x) { %s *x = one(); }"
    with pytest.raises(BuildError, match="calling a __host__ function"):
        build(source % "")
    assert ctypes.CDLL(build(source % "auto one = [] { return 2; };" + ANSWER % "k<<<1, 1>>>(out)")).answer() == 2


def test_a_static_assertion_is_a_refusal(build, without_nvcc):
    with pytest.raises(BuildError) as raised:
        build('static_assert(1 > 2, "too wide");')
    assert backend.is_refusal(raised.value)


def test_the_hosts_source_is_no_cuda(build, without_nvcc):
    with pytest.raises(BuildError, match=r"main\.cpp:1"):
        build(" ", main="__global__ void k() {}")
    with pytest.raises(BuildError, match="multiple definition"):
        build("void f() {}", main="void f() {}")
    with pytest.raises(BuildError, match="unrecognized command-line option"):
        build(" ", extra_cflags=["--use_fast_math"])


@needs_nvcc
def test_nvcc_decides_where_it_is_installed(build):
    with pytest.raises(BuildError, match=r"cuda\.cu\(1\): error: more than one instance"):
        build("__global__ void k(long* x, int n) { *x = max(*x, n); }")
    with pytest.raises(NotEmulated, match="__vadd4"):
        build("__global__ void k(unsigned* x) { *x = __vadd4(1, 2); }")


@needs_nvcc
def test_a_target_catches_what_only_the_hosts_compiler_accepts(build):
    build("__global__ void k(int* x) { *x = 1; }")
    with backend.observe(Emulation(compile_first=True, target="sm_90"), nullcontext) as seen:
        pass
    assert seen().compiled == ["plain"]
    build("namespace own { int one = 1; }\n__global__ void k(int* x) { *x = own::one; }")
    vetted = backend.observe(Emulation(compile_first=True, target="sm_90"), nullcontext)
    with pytest.raises(BuildError, match=r"cuda\.cu\(2\): error: .* undefined in device code"), vetted:
        pass


def test_without_nvcc_a_target_is_unchecked(build, without_nvcc):
    build("__global__ void k(int* x) { *x = 2; }")
    with backend.observe(Emulation(compile_first=True, target="sm_90"), nullcontext) as seen:
        pass
    assert not seen().compiled and "nvcc is not installed" in seen().unchecked[0]
