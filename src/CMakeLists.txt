foreach(folder base memory cuda transport/shm transport/tcp transport/self transport/verbs protocol
               connect progress api group)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

get_property(layers GLOBAL PROPERTY millrace_layers)
get_property(libraries GLOBAL PROPERTY millrace_layer_libraries)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

add_library(millrace ${objects})
add_library(millrace::millrace ALIAS millrace)
target_compile_features(millrace PUBLIC cxx_std_20)
target_include_directories(millrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(millrace PUBLIC Boost::headers Threads::Threads PRIVATE ${libraries})
