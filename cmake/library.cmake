# lib/libwayra.so, the tensor library. A program that uses it sees include/ and nothing else.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/library/*.cpp)
# All of the graph's functions are exported, and not only those that the library calls.
add_library(wayra_library SHARED ${sources} $<TARGET_OBJECTS:wayra_graph>)
add_library(wayra::wayra ALIAS wayra_library)
set_target_properties(wayra_library PROPERTIES OUTPUT_NAME wayra)
target_include_directories(wayra_library PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(wayra_library PUBLIC cxx_std_20)
target_link_libraries(wayra_library PRIVATE wayra_plan)

add_executable(classify ${PROJECT_SOURCE_DIR}/examples/classify.cpp)
target_link_libraries(classify PRIVATE wayra::wayra)
