#pragma once

#include <cuda_fp16.h>

#ifdef __CUDA_NO_BFLOAT16_CONVERSIONS__
KERNVET_NARROW(__nv_bfloat16, __nv_bfloat162, c10::BFloat16, kernvet::Format::BFloat16, false)
#else
KERNVET_NARROW(__nv_bfloat16, __nv_bfloat162, c10::BFloat16, kernvet::Format::BFloat16, true)
#endif
KERNVET_NARROW_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat162)
KERNVET_NARROW_ARITHMETIC(__nv_bfloat16, __nv_bfloat162)
KERNVET_NARROW_ON_DEVICE(__nv_bfloat16, __nv_bfloat162, bfloat16)
#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
KERNVET_OPERATORS(__nv_bfloat16, , __hdiv, __h)
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
KERNVET_OPERATORS(__nv_bfloat162, 2, __h2div, __hb)
#endif

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
