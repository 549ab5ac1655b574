# Installed as lib/cmake/wayra/wayraConfig.cmake, for find_package(wayra).
if(NOT TARGET wayra::wayra)
  get_filename_component(_wayra_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(wayra::wayra SHARED IMPORTED)
  set_target_properties(wayra::wayra PROPERTIES
    IMPORTED_LOCATION "${_wayra_prefix}/lib/libwayra.so"
    IMPORTED_SONAME libwayra.so
    INTERFACE_INCLUDE_DIRECTORIES "${_wayra_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  unset(_wayra_prefix)
endif()
