cmake_minimum_required(VERSION 3.18...3.31)
project(lsqkit LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_kernel NOMINSIZE STABLE_ABI src/kernel/module.cpp src/kernel/graph_module.cpp)

# The error-free transformations need every operation rounded exactly as written.
if(MSVC)
  set(exact /fp:precise)
  set(avx2 /arch:AVX2)
  set(avx512 /arch:AVX512)
else()
  set(exact -O3 -fno-fast-math -ffp-contract=off -fno-math-errno -Wall -Wextra)
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mfma)
endif()

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #if !defined(__x86_64__) && !defined(_M_X64)
  #error
  #endif
  int main() {}" TARGET_IS_X86)
set(variants portable)
if(TARGET_IS_X86)
  list(APPEND variants avx2 avx512)
  target_compile_definitions(_kernel PRIVATE X86_VARIANTS)
endif()

foreach(variant IN LISTS variants)
  add_library(kernel_${variant} OBJECT src/kernel/kernel.cpp)
  set_target_properties(kernel_${variant} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_compile_options(kernel_${variant} PRIVATE ${exact} ${${variant}})
  target_compile_definitions(kernel_${variant} PRIVATE VARIANT=${variant} VARIANT_${variant})
  target_link_libraries(_kernel PRIVATE kernel_${variant})
endforeach()

install(TARGETS _kernel LIBRARY DESTINATION lsqkit)
