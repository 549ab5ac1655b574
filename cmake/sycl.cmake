# The SYCL module. Only its kernels go through the SYCL compiler; the rest is built as all else is. See docs/sycl.md.

find_program(WAYRA_SYCL_COMPILER icpx HINTS ${PROJECT_SOURCE_DIR}/.deps/sycl/bin DOC "icpx, or clang++ of intel/llvm")
if(NOT EXISTS "${WAYRA_SYCL_COMPILER}")
  message(FATAL_ERROR "WAYRA_SYCL needs a SYCL compiler. `make build SYCL=${sycl_target}` installs one, "
                      "or name yours with -DWAYRA_SYCL_COMPILER=/path/to/icpx")
endif()
cmake_path(GET WAYRA_SYCL_COMPILER PARENT_PATH sycl_root)
cmake_path(GET sycl_root PARENT_PATH sycl_root)
find_library(sycl_library sycl PATHS ${sycl_root}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

# icpx defaults to fast and loose arithmetic, and conda-forge's to a toolchain of its own.
list(JOIN sycl_targets , targets)
set(flags --no-default-config -O2 -fPIC -fno-fast-math -ffp-contract=on -fsycl -fsycl-targets=${targets}
          -fsycl-device-code-split=per_kernel -Wno-pass-failed)
if(sycl_target STREQUAL "INTEL")
  list(APPEND flags -fno-sycl-instrument-device-code)
elseif(sycl_target STREQUAL "AMD")
  find_path(WAYRA_SYCL_ROCM_BITCODE ocml.bc PATHS ${sycl_root}/lib $ENV{ROCM_PATH} /opt/rocm PATH_SUFFIXES amdgcn/bitcode
            DOC "The folder of ROCm's device libraries")
  if(NOT WAYRA_SYCL_ROCM_BITCODE)
    message(FATAL_ERROR "The AMD target needs ROCm's device libraries; name the folder of ocml.bc with "
                        "-DWAYRA_SYCL_ROCM_BITCODE=...")
  endif()
  list(APPEND flags --rocm-device-lib-path=${WAYRA_SYCL_ROCM_BITCODE})
else()
  set(WAYRA_SYCL_CUDA /usr/local/cuda CACHE PATH "The CUDA toolkit for SYCL's NVIDIA target")
  execute_process(COMMAND ${WAYRA_SYCL_CUDA}/bin/ptxas --version OUTPUT_VARIABLE toolkit)
  execute_process(COMMAND ${WAYRA_SYCL_COMPILER} --version OUTPUT_VARIABLE compiler)
  # icpx 2025 gives fatbinary an option that CUDA 13 has dropped.
  if(NOT toolkit OR (compiler MATCHES "Compiler 2025" AND NOT toolkit MATCHES "release 12"))
    message(FATAL_ERROR "The NVIDIA target needs a CUDA toolkit, of version 12 for icpx 2025, and ${WAYRA_SYCL_CUDA} is "
                        "not one; name its folder with -DWAYRA_SYCL_CUDA=...")
  endif()
  list(APPEND flags --cuda-path=${WAYRA_SYCL_CUDA})
endif()

set(text "")
foreach(header IN LISTS portable_headers)
  string(APPEND text "#include \"${header}\"\n")
endforeach()
set(each "")
foreach(kernel IN LISTS portable_kernels)
  cmake_path(GET kernel STEM name)
  string(APPEND text "namespace wayra::portable {\nstruct ${name}_kernel : SyclKernel {\n#include \"${kernel}\"\n};\n}\n")
  string(APPEND each " X(${name})")
endforeach()
file(CONFIGURE OUTPUT sycl/sycl_kernels.h CONTENT "${text}#define WAYRA_EACH_KERNEL(X)${each}\n")

set(folder ${PROJECT_SOURCE_DIR}/src/backends/sycl)
add_custom_command(OUTPUT sycl/kernels.o DEPENDS ${folder}/kernels.cpp DEPFILE sycl/kernels.d VERBATIM
  COMMAND ${WAYRA_SYCL_COMPILER} ${flags} -std=c++20 -fno-strict-aliasing -DWAYRA_SYCL_${sycl_target}
          -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -Isycl -MD -MF sycl/kernels.d
          -c ${folder}/kernels.cpp -o sycl/kernels.o
  COMMENT "Compiling the SYCL kernels for ${targets}")
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
add_custom_command(OUTPUT sycl/images.o DEPENDS sycl/kernels.o VERBATIM
  COMMAND ${WAYRA_SYCL_COMPILER} ${flags} -fsycl-max-parallel-link-jobs=${cores} -fsycl-link sycl/kernels.o
          -o sycl/images.o
  COMMENT "Linking the SYCL kernels for ${targets}")
add_custom_target(wayra-sycl-kernels DEPENDS sycl/images.o)  # so that they need not wait for the libraries

list(JOIN sycl_widths , widths)
list(JOIN sycl_architectures " " architectures)
add_library(wayra-sycl MODULE ${folder}/driver.cpp ${PROJECT_BINARY_DIR}/sycl/kernels.o ${PROJECT_BINARY_DIR}/sycl/images.o)
add_dependencies(wayra-sycl wayra-sycl-kernels)
target_include_directories(wayra-sycl SYSTEM PRIVATE ${sycl_root}/include)
target_compile_definitions(wayra-sycl PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING WAYRA_SYCL_TARGET="${sycl_target}"
                           WAYRA_SYCL_WIDTHS=${widths} WAYRA_SYCL_ARCHITECTURES="${architectures}")
target_compile_options(wayra-sycl PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(wayra-sycl PRIVATE wayra_portable ${sycl_library})
