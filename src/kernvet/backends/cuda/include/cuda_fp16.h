#pragma once

#include <kernvet/narrow.h>

#ifdef __CUDA_NO_HALF_CONVERSIONS__
KERNVET_NARROW(__half, __half2, c10::Half, kernvet::Format::Half, false)
#else
KERNVET_NARROW(__half, __half2, c10::Half, kernvet::Format::Half, true)
#endif
KERNVET_NARROW_CONVERSIONS(__half, __half2, half, half2)
KERNVET_NARROW_ARITHMETIC(__half, __half2)
KERNVET_NARROW_ON_DEVICE(__half, __half2, half)
#ifndef __CUDA_NO_HALF_OPERATORS__
KERNVET_OPERATORS(__half, , __hdiv, __h)
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
KERNVET_OPERATORS(__half2, 2, __h2div, __hb)
#endif

using half = __half;
using half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
