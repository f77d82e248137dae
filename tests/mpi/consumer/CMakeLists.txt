cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

find_package(MPI 5.0 REQUIRED)

add_executable(in_c sum.c)
target_link_libraries(in_c PRIVATE MPI::MPI_C)

configure_file(sum.c sum.cpp COPYONLY)
add_executable(in_cxx sum.cpp)
target_link_libraries(in_cxx PRIVATE MPI::MPI_CXX)
