# lib/libwayra.so, the tensor library and the C API. A program that uses it sees include/ and nothing else.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/library/*.cpp)
file(GLOB c_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/library/c/*.cpp)
set_source_files_properties(${c_sources} PROPERTIES
  COMPILE_OPTIONS "-fvisibility-inlines-hidden;$<$<CONFIG:Release>:-O1>"
  COMPILE_DEFINITIONS WAYRA_VERSION="${PROJECT_VERSION}")
# All of the graph's functions are exported, and not only those that the library calls.
add_library(wayra_library SHARED ${sources} ${c_sources} $<TARGET_OBJECTS:wayra_graph>)
add_library(wayra::wayra ALIAS wayra_library)
set_target_properties(wayra_library PROPERTIES OUTPUT_NAME wayra)
target_include_directories(wayra_library PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(wayra_library PUBLIC cxx_std_20)
target_link_libraries(wayra_library PRIVATE wayra_engine wayra_hub)
# The C API's layers stay inside, where a program's own version of cpp-httplib or nlohmann_json cannot replace theirs.
foreach(layer cache engine formats hub models text)
  target_link_options(wayra_library PRIVATE LINKER:--exclude-libs,libwayra_${layer}.a)
endforeach()

add_executable(classify ${PROJECT_SOURCE_DIR}/examples/classify.cpp)
target_link_libraries(classify PRIVATE wayra::wayra)
add_executable(c_api_speed ${PROJECT_SOURCE_DIR}/bench/c_api_speed.cpp)
target_link_libraries(c_api_speed PRIVATE wayra::wayra)
