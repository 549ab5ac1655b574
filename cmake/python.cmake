# The extension of the Python package. pip configures the build as pyproject.toml says, and the installation that
# package.cmake describes becomes the package's folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/native/*.cpp)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN wayra ${sources})
get_target_property(nanobind_runtime _native LINK_LIBRARIES)
target_compile_options(${nanobind_runtime} PRIVATE -w)
target_link_libraries(_native PRIVATE wayra::wayra)
# RUNPATH would hide the interpreter's own path, and so give a conda Python the system's older C++ library.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS _native LIBRARY DESTINATION .)
