cmake_minimum_required(VERSION 3.25)
project(wayra VERSION 0.1.0 LANGUAGES CXX)

option(WAYRA_TESTS "Build the tests" ON)
option(WAYRA_FUZZ "Build the fuzzers in tests/fuzz, and everything with sanitizers; needs Clang" OFF)
option(WAYRA_TSAN "Also run the tests of the scheduler and the service under ThreadSanitizer" OFF)
option(WAYRA_INSTALL_DEPS "Install the pinned libraries into .deps, and use them; pip turns it on" OFF)
set(WAYRA_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")
set(WAYRA_OPENCL AUTO CACHE STRING "Build the OpenCL back end: ON, OFF, or AUTO for wherever its loader is found")
set(WAYRA_VULKAN AUTO CACHE STRING "Build the Vulkan back end: ON, OFF, or AUTO for wherever its libraries are found")
option(WAYRA_SYCL "Build the SYCL back end" OFF)
set(WAYRA_SYCL_TARGET "" CACHE STRING "The GPUs that SYCL is compiled for: INTEL, AMD or NVIDIA")
set(WAYRA_SYCL_ARCHITECTURES "" CACHE STRING "For AMD and NVIDIA, such as gfx942;gfx1100 or sm_80")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(WAYRA_FUZZ)
  add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)
include(cmake/page.cmake)

wayra_layer(base fmt::fmt Threads::Threads)
wayra_layer(quant wayra_base hwy::hwy)
wayra_layer(formats wayra_quant nlohmann_json::nlohmann_json)
wayra_layer(hub wayra_formats httplib::httplib OpenSSL::SSL OpenSSL::Crypto)
wayra_layer(graph wayra_quant)
wayra_layer(device wayra_graph ${CMAKE_DL_LIBS})
wayra_layer(backends/reference wayra_device)
wayra_layer(backends/cpu wayra_device wayra_reference hwy::hwy hwy::hwy_contrib)
wayra_layer(plan wayra_device)
wayra_layer(ops wayra_plan)
wayra_layer(cache wayra_base)
wayra_layer(text wayra_formats PkgConfig::pcre2 PkgConfig::utf8proc)
wayra_layer(models wayra_device wayra_text)
wayra_layer(engine wayra_models wayra_plan wayra_cache)
wayra_layer(server wayra_engine wayra_page httplib::httplib OpenSSL::Crypto)
target_compile_definitions(wayra_server PRIVATE WAYRA_VERSION="${PROJECT_VERSION}")
wayra_layer(cli wayra_server wayra_hub wayra_ops CLI11::CLI11 PkgConfig::libedit)
target_compile_definitions(wayra_cli PUBLIC CLI11_COMPILE)  # see src/cli/cli11.cpp

# Templates, schemas and replies are no hot loops either.
file(GLOB chat_sources src/text/jinja/*.cpp src/text/chat_template.cpp src/text/grammar/*schema*.cpp src/text/reply/*.cpp)
set_source_files_properties(${chat_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# These only describe graphs.
file(GLOB op_cases src/ops/cases/*.cpp src/ops/benchmarks.cpp src/ops/forms.cpp)
set_source_files_properties(${op_cases} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O0>)

# The encoders must round alike on every processor, and selects vectorize only if arithmetic cannot trap.
target_compile_options(wayra_quant PRIVATE -ffp-contract=off -fno-trapping-math)

# The registry alone knows the back ends that are built in.
target_link_libraries(wayra_device PRIVATE wayra_reference wayra_cpu)

add_executable(wayra src/cli/main.cpp)
target_compile_definitions(wayra PRIVATE WAYRA_VERSION="${PROJECT_VERSION}")
target_compile_options(wayra PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(wayra PRIVATE wayra_cli)

include(cmake/library.cmake)
include(cmake/kernels.cmake)
include(cmake/cuda.cmake)
include(cmake/portable.cmake)
include(cmake/package.cmake)
if(SKBUILD)
  include(cmake/python.cmake)
endif()

if(WAYRA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
